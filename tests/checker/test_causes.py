"""A finding names the line that is wrong, and its advice works."""

import random
import re
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numba import cuda, float32

import tiling
from benchmarks import blame_rate
from tiling.course.exercises import EXERCISES
from tiling.errors import NotModelledError
from tiling.io import progress

TILES = EXERCISES["negate_tiles"]
START_ROW = "(cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y) * tile_height"
GAIN = 2


def first_fault(exercise, source):
    return exercise.check(exercise.define(source)).views[0].faults[0]


@pytest.mark.parametrize(
    "wrong",
    [
        "cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y * tile_height",
        "cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y",
        START_ROW.replace("height", "width"),
        START_ROW.replace(".y", ".x"),
        "(cuda.threadIdx.y * cuda.blockDim.y + cuda.blockIdx.y) * tile_height",
        START_ROW.replace("blockDim", "gridDim"),
    ],
)
def test_a_wrong_start_row_is_named_and_mended(wrong):
    source = TILES.solution.replace(START_ROW, wrong)
    fault = first_fault(TILES, source)
    assert fault.origins[0].place.line == 3 and fault.origins[0].subject.startswith("start_row =")
    assert [each.text for each in fault.repairs] == [f"start_row = {START_ROW}"]
    assert TILES.check(TILES.define(blame_rate.with_repairs(source, fault.repairs)))


def test_the_same_slip_on_two_lines_gets_two_repairs():
    source = re.sub(r"\((cuda.*)\) \*", r"\1 *", TILES.solution)
    assert [each.place.line for each in first_fault(TILES, source).repairs] == [3, 4]


def test_three_axes_in_the_wrong_order_are_mended():
    exercise = EXERCISES["sum_neighbours"]
    fault = first_fault(exercise, exercise.solution.replace("x, y, z = cuda", "z, y, x = cuda"))
    assert [each.text for each in fault.repairs] == ["x, y, z = cuda.grid(3)"]


def test_an_extent_that_happens_to_be_1_is_not_offered():
    @cuda.jit
    def second(a, out):
        out[0] = a[0] + a[0]

    a, out = np.float32([1, 2, 8]), np.zeros(1, np.float32)
    (repair,) = tiling.check(second, 1, 1, a, out, out=out, expected=3).faults[0].repairs
    assert repair.text == "out[0] = a[1] + a[0]"


def test_arrays_that_are_made_on_one_line_keep_their_names():
    @cuda.jit
    def unset(out):
        a, t = cuda.shared.array(2, float32), cuda.threadIdx.x
        b, one, c, two = cuda.local.array(2, float32), 1, cuda.shared.array(3, float32), 2
        out[0] = a[t]
        out[1] = b[one]
        out[2] = c[two]

    assert [each.array for each in tiling.check(unset, 1, 1, np.zeros(3)).faults] == [*"abc"]


def test_an_exercise_never_advises_changing_what_is_given():
    flat = EXERCISES["halve_flat"]
    result = flat.check(flat.define(flat.stub))
    graded = flat.mark(flat.attempt(flat.define(flat.stub)))
    assert not re.search("grid=|launch", result.feedback + graded.feedback)
    assert flat.check(
        flat.define(blame_rate.with_repairs(flat.stub, result.views[0].faults[0].repairs))
    )
    advice = EXERCISES["choose_tiled_grid"].check(lambda *given: (1, 1)).feedback
    assert "grid=" in advice and "kernel" not in advice


@pytest.mark.parametrize("name", ["naive", "strided", "multiply_tiles"])
def test_seeded_mutants_are_named_and_their_repairs_work(name):
    subject = next(each for each in blame_rate.subjects() if each.name == name)
    tally = blame_rate.survey(subject, 3, random.Random(name))
    assert tally["named"] == 3 and tally["works"] == tally["offered"] > 0


@cuda.jit(device=True)
def flat_index(row, col, n_rows, n_cols):
    return row * n_rows + col


@cuda.jit
def number_cells(out, n_rows, n_cols):
    col, row = cuda.grid(2)
    if row < n_rows and col < n_cols:
        out[flat_index(row, col, n_rows, n_cols)] = 10 * row + col


def test_blame_and_repair_reach_into_a_device_function():
    out, expected = np.zeros(12), np.add.outer([0, 10, 20], np.arange(4)).ravel()
    fault = tiling.check(
        number_cells, (1, 1), (4, 4), out, 3, 4, out=out, expected=expected
    ).faults[0]
    assert "flat_index" in [origin.place.function for origin in fault.origins]
    assert [repair.text for repair in fault.repairs] == ["return row * n_cols + col"]


@cuda.jit
def unguarded(a, out):
    i = cuda.grid(1)
    out[i] = a[i]


def test_a_guard_is_offered_in_the_learners_names_with_the_guilty_threads_values():
    a, out = np.ones(10), np.zeros(10)
    fault = tiling.check(unguarded, 3, 4, a, out, out=out).faults[0]
    assert fault.origins[0].subject == "i = 2 * 4 + 2 = 10"
    assert [repair.text for repair in fault.repairs] == ["if i >= out.shape[0]: return"]
    assert "not compared" in fault.advice
    assert not tiling.check(unguarded, 3, 4, a, out, out=out, repair=False).faults[0].repairs


def test_no_line_is_offered_when_none_helps():
    a, out = np.ones(10), np.zeros(10)
    report = tiling.check(unguarded, 3, 4, a, out, out=out, expected=7)
    assert not any(fault.repairs for fault in report.faults)


@pytest.mark.parametrize(
    "imports, spelling",
    [("import numpy as np", "np.float32(2)"), ("", "after `from numba import float32`")],
)
def test_float32_is_spelt_so_that_it_works_there(imports, spelling):
    source = f"{imports}\n@cuda.jit\ndef twice(a):\n    a[0] = a[0] * 2.0"
    exec(source, names := {"cuda": cuda})
    assert spelling in tiling.check(names["twice"], 1, 1, np.ones(1, np.float32)).warnings[0].advice


def test_a_global_that_changed_after_compiling_keeps_its_value_and_gets_a_warning(monkeypatch):
    @cuda.jit
    def scale(out):
        out[0] = GAIN

    out = np.zeros(1)
    tiling.launch(scale, 1, 1, out, backend="emulator")
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 5)
    report = tiling.check(scale, 1, 1, out, out=out, expected=2)
    assert report.ok and "GAIN is now 5, but the kernel has 2" in report.warnings[0].explanation


@cuda.jit
def two_parts(a, split):
    t = cuda.threadIdx.x
    whole = cuda.shared.array(0, float32)
    high, low = whole[:8], whole[split:]
    high[t] = a[t] + float32(1)
    low[t] = a[t]
    cuda.syncthreads()
    a[t] = high[7 - t] - low[7 - t] + whole[0]


@pytest.mark.parametrize("split, kinds", [(0, ["shared-overlap"]), (8, [])])
def test_slices_of_shared_memory_must_not_overlap(split, kinds):
    report = tiling.check(two_parts, 1, 8, np.ones(8, np.float32), split, shared_bytes=64)
    assert [finding.kind for finding in report.findings] == kinds


def test_integer_division_by_zero_is_a_warning():
    @cuda.jit
    def share(a):
        i = cuda.grid(1)
        a[i] = 12 % a[i]

    (warning,) = tiling.check(share, 1, 3, np.array([0, 5, 0])).findings
    assert (warning.kind, warning.count, warning.is_fault) == ("division-by-zero", 2, False)


def test_a_launch_that_would_not_fit_is_refused_with_a_size_that_does(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**6))
    with pytest.raises(NotModelledError, match="GB is free") as refusal:
        tiling.check(unguarded, 1000, 100, np.ones(10**5), np.ones(10**5))
    n = int(re.search(r"at most ([\d,]+)", str(refusal.value))[1].replace(",", "")) // 2
    assert tiling.check(unguarded, n // 100, 100, np.ones(n), np.ones(n))
    with pytest.raises(NotModelledError, match="268,435,456"):
        tiling.check(unguarded, 2**28 + 1, 1, np.ones(1), np.ones(1))


def test_progress_begins_after_two_seconds(monkeypatch, capsys):
    clock = iter([0, 1.9, 2.1, 3, 4.3])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    pulse = progress.Pulse()
    for news in "abcd":
        pulse.beat(news)
    assert capsys.readouterr().err == "b, after 2 s\nd, after 4 s\n"
