"""The explorer, by real clicks in headless Chromium."""

import re
import shutil

import numpy as np
import pytest
from numba import cuda, float32

import tiling
from tiling.pictures import explorer
from tiling.pictures.exploring import contents
from tiling.pictures.one_thread import narrate
from tiling.tracing.replay import Replay

CELL_CENTRE = """(canvas, [row, col]) => {
    return {x: canvas.sketch.x(col + 0.5), y: canvas.sketch.y(row + 0.5)};
}"""
CELL_COLOUR = """(canvas, [row, col]) => {
    const {sketch} = canvas;
    const rgb = sketch.pen.getImageData(sketch.x(col + 0.12), sketch.y(row + 0.12), 1, 1).data;
    return "#" + [...rgb.slice(0, 3)].map((n) => n.toString(16).padStart(2, "0")).join("");
}"""
THREAD_READS, THREAD_WRITES, BLOCK_WRITES, UNTOUCHED = "#0072b2", "#e69f00", "#f8e2b2", "#f2f2f2"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright, in the dev extra")
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs chromium or google-chrome on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab that fails its test on a script error, or on a request for anything but a page."""
    page, mishaps = browser.new_page(offline=True), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: mishaps.append(error))
    page.on("console", lambda message: message.type == "error" and mishaps.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or mishaps.append(r.url))
    yield page
    page.close()
    assert not mishaps


@pytest.fixture
def show(page, tmp_path):
    def show(reports, **options):
        explorer(reports, **options).save(tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    return show


def settled(page, selector):
    page.locator("body[aria-busy=false]").wait_for()
    return page.locator(selector)


def text(page, selector):
    return "\n".join(settled(page, selector).all_text_contents())


def click_cell(page, array, row, col):
    canvas = settled(page, f"#array-{array}")
    canvas.click(position=canvas.evaluate(CELL_CENTRE, [row, col]))


def colours(page, array, length):
    canvas = settled(page, f"#array-{array}")
    return [canvas.evaluate(CELL_COLOUR, [0, col]) for col in range(length)]


def selection(page):
    return text(page, "#block option:checked"), text(page, "#thread option:checked")


def test_a_click_on_an_output_cell_shows_its_thread_and_line(show, tiles):
    page = show(tiles((7, 11), (2, 2), (2, 2), 3))
    click_cell(page, 0, 4, 7)
    assert selection(page) == ("(1, 0)", "(0, 1)")
    assert "left = (1 * 2 + 0) * 3 = 6" in text(page, ".remarks")
    assert "c[row, col] = 1" in text(page, ".line.writes")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    assert selection(page) == ("(0, 0)", "(1, 1)")


def test_phases_show_a_tile_entering_shared_memory(show, mirrored):
    page = show(mirrored)
    click_cell(page, 1, 0, 5)
    assert [n for n, colour in enumerate(colours(page, 0, 12)) if colour == THREAD_READS] == [5]
    page.click("#later")
    assert colours(page, 2, 4) == [BLOCK_WRITES, THREAD_WRITES, BLOCK_WRITES, BLOCK_WRITES]
    held = "[...activity(logs.get(1), launch.arrays, 1, 0)[2].values.values()]"
    assert page.evaluate(held) == [14, 15, 16, 17]
    page.click("#later")
    assert colours(page, 2, 4)[2] == THREAD_READS
    assert set(colours(page, 0, 12)) == {UNTOUCHED}
    assert page.get_attribute("#later", "aria-disabled") == "true"


def test_a_click_on_a_fault_shows_its_threads_and_lines(show, racy):
    page = show(racy)
    settled(page, "#findings .fault").first.click()
    race = racy.faults[0]
    blamed = settled(page, ".line.blamed").all_text_contents()
    assert tuple(int(line.split()[0]) for line in blamed) == race.lines
    assert len(race.witnesses) == 2
    for n, witness in enumerate(race.witnesses):
        settled(page, "#witnesses button").nth(n).click()
        assert selection(page) == (str(witness.block[0]), str(witness.thread[0]))


@cuda.jit
def running_sum(a, out):
    i = cuda.grid(1)
    total = float32(0)
    for k in range(i + 2):
        total += a[k]
    out[i] = total


def test_a_thread_steps_by_line_and_a_fault_opens_at_its_step(show):
    page = show(tiling.check(running_sum, 1, 3, np.float32([0.5, 1, 2]), np.zeros(3, "f4")))
    settled(page, "#findings .fault").first.click()
    assert "total += a[k]" in text(page, ".line.current")
    assert {"i = 2", "k = 3"} <= set(text(page, "#variables code").splitlines())
    page.click("#back")
    assert "for k in" in text(page, ".line.current")
    assert "total = 3.5" in text(page, "#variables code").splitlines()
    page.click("#back")
    assert "k = 2" in text(page, "#variables code").splitlines()
    for _ in range(10):
        settled(page, "#forward").dispatch_event("click")
    assert "out[i] = total" in text(page, ".line.current")


def test_clicks_on_a_contested_cell_go_through_its_writers(show, spilled):
    page, writers = show(spilled, shape=(5, 7)), set()
    for _ in range(2):
        click_cell(page, 0, 1, 0)
        writers.add(selection(page)[1])
    assert writers == {"(0, 0)", "(1, 0)"}


def test_the_page_and_the_picture_make_the_same_remarks(show, spilled):
    page = show(spilled)
    settled(page, "#thread").select_option(label="(1, 1)")
    replay = Replay(spilled.launch)
    remarks = narrate(replay, replay.log(0, 3))
    assert set(text(page, ".remarks").splitlines()) == {";  ".join(r) for r in remarks.values()}


def test_markup_in_the_source_stays_text(show, spilled):
    page = show(spilled)
    settled(page, "#findings .fault").first.click()
    assert "</script><img src=x" in text(page, "#source")
    assert "</script><img src=x" in text(page, "#message")
    assert page.locator("img").count() == 0


def test_a_list_opens_at_the_faulty_launch_even_if_it_was_refused(show, mirrored, refused):
    page = show([mirrored, refused])
    assert text(page, "#message") == refused.faults[0].message
    assert page.is_hidden("#run")
    page.select_option("#launch", index=0)
    assert settled(page, "canvas").count() == 3


def test_a_large_launch_records_chosen_blocks_and_says_so(show, tiles):
    report = tiles((300, 301), (19, 19), (16, 16), 1)
    page = show(report)
    assert "5 of the 361 blocks" in text(page, "#about")
    click_cell(page, 0, 40, 200)
    assert selection(page)[0] == "(12, 2)"
    assert "blocks=[(12, 2)]" in text(page, "#status")
    page = show(report, blocks=[(12, 2)])
    click_cell(page, 0, 40, 200)
    click_cell(page, "0-close-up", 41, 203)
    assert "writes c[41, 203]" in text(page, ".remarks")


def test_a_log_that_is_cut_short_says_so(show, tiles, monkeypatch):
    monkeypatch.setattr(contents, "MOST_ROWS", 40)
    assert "ends early" in text(show(tiles((7, 11), (2, 2), (2, 2), 3)), "#status")


def test_two_in_one_notebook_keep_apart(page, mirrored):
    page.set_content(explorer(mirrored)._repr_html_() * 2)
    first, second = (page.frame_locator("iframe").nth(n) for n in (0, 1))
    click_cell(second, 1, 0, 11)
    assert (selection(first), selection(second)) == (("0", "0"), ("2", "3"))


def test_the_size_is_bounded_and_no_path_is_given_away(tiles, monkeypatch):
    monkeypatch.setattr(contents, "MOST_BYTES", 4000)
    report = tiles((300, 301), (19, 19), (16, 16), 1)
    html = explorer([report] * 50).html
    assert len(html) - len(explorer([]).html) < 4000 + contents.MOST_LAUNCHES * 3000
    assert not re.search(r"conftest|https?:", html)


@pytest.mark.parametrize(
    "options, error",
    [
        ({"blocks": [3]}, ValueError),
        ({"blocks": (0, 0)}, TypeError),
        ({"shape": (5, 5)}, ValueError),
        ({"shape": {"nobody": (3, 4)}}, ValueError),
    ],
)
def test_bad_options_are_refused(mirrored, options, error):
    with pytest.raises(error, match=next(iter(options))):
        explorer(mirrored, **options)


def test_only_reports_can_be_explored_and_only_into_a_file(mirrored, tmp_path):
    with pytest.raises(TypeError, match=r"tiling\.check"):
        explorer(np.zeros(3))
    with pytest.raises(ValueError, match="folder"):
        explorer(mirrored).save(tmp_path)


@cuda.jit(device=True)
def bin_of(value):
    half = value // 2
    if half < 0:
        return 0  # never runs
    return half % 2


@cuda.jit
def histogram(a, bins):
    staged = cuda.shared.array(4, float32)
    staged[cuda.threadIdx.x] = 128.5 + cuda.threadIdx.x
    cuda.atomic.add(bins, bin_of(a[cuda.grid(1)]), 1)


@pytest.fixture(scope="module")
def binned():
    return tiling.check(histogram, 3, 4, np.arange(11), np.zeros(2, np.int32))


def test_values_that_differ_are_not_rounded_to_one(show, binned):
    page = show(binned)
    spelt = "([value, room]) => spellValue(value, room)"
    assert [page.evaluate(spelt, [128.5 + n, 7]) for n in range(2)] == ["128.5", "129.5"]
    assert [page.evaluate(spelt, [129.875, room]) for room in (6, 4)] == ["129.8…", "…"]
    click_cell(page, 2, 0, 3)
    assert "holds 131.5" in text(page, "#status")


def test_an_atomic_cell_shows_every_writer_and_how_many(show, binned):
    page = show(binned)
    assert colours(page, 1, 2) == ["#c8c8c8"] * 2
    click_cell(page, 1, 0, 1)
    assert "updated atomically 5 times, by 5 threads of 3 blocks" in text(page, "#status")
    seen = set()
    for _ in range(5):
        page.keyboard.press("Enter")
        seen.add(selection(page))
    assert len(seen) == settled(page, "#users option").count() == 5


def test_a_stray_read_is_not_called_a_write_and_a_device_function_is_whole(show, binned):
    page = show(binned)
    settled(page, "#findings .fault").first.click()
    assert "index out of range" in text(page, "#legend")
    assert "write out" not in text(page, "#legend") and "never runs" in text(page, "#source")


def test_the_keyboard_keeps_its_focus(show, racy, mirrored):
    page = show(racy)
    settled(page, "#findings .fault").first.click()
    settled(page, "#witness-1").press("Enter")
    assert settled(page, ":focus").get_attribute("id") == "witness-1"
    settled(show(mirrored), "#later").focus()
    for _ in range(4):
        page.keyboard.press("Enter")
    assert settled(page, ":focus").get_attribute("id") == "later"


def test_on_a_phone_every_cell_is_on_screen(show, page):
    page.set_viewport_size({"width": 360, "height": 640})
    show(tiling.check(histogram, 10, 4, np.arange(39), np.zeros(2, np.int32)))
    settled(page, "#findings .fault").first.click()
    edges = [
        box["x"] + box["width"] for box in (c.bounding_box() for c in settled(page, "canvas").all())
    ]
    assert len(edges) == 3 and max(edges) <= 360
