"""Who works out a program's result, and how long its longest thread is."""

from dataclasses import replace

import numpy as np
import pytest

import tiling
from tests.course import scans
from tiling.course import EXERCISES, Budget, Exercise, Launch, Output, Program

SCAN = Exercise(
    "scan",
    cases=lambda rng: [Program(rng.integers(1, 99, n)) for n in (1, 100, 1500)],
    reference=np.cumsum,
    budget=Budget("accesses by the longest thread", 500, lambda totals: totals.longest_thread),
)


def marked(exercise, source):
    return exercise.mark(exercise.attempt(exercise.define(source)))


@pytest.mark.parametrize(
    "name, is_flagged",
    [
        ("SUMS_ON_HOST", False),
        ("RECURSIVE", False),
        ("BLELLOCH", False),
        ("SHIFTED_BY_HOST", False),
        ("OFFSETS_ON_HOST", True),
        ("SMALL_ONES_ON_HOST", True),
    ],
)
def test_a_right_scan_earns_full_marks(name, is_flagged):
    result = marked(SCAN, getattr(scans, name))
    assert (result.score, bool(result.doubts)) == (3, is_flagged), result


@pytest.mark.parametrize("how", scans.BY_THE_HOST)
def test_a_scan_by_the_host_earns_nothing(how):
    result = marked(SCAN, scans.BY_THE_HOST[how])
    assert (result.score, result.mistakes) == (0, ("computed-on-host",)), result


def test_a_scan_by_one_thread_is_over_budget():
    result = marked(SCAN, scans.ONE_THREAD)
    assert (result.score, result.mistakes) == (2, ("over-budget",))
    assert "Yours: 4497 " in result.feedback


def test_running_peaks_may_leave_the_blocks_peaks_and_a_single_cell_to_the_host():
    peaks = EXERCISES["running_peaks"]
    on_host = "of_block = np.maximum.accumulate(of_block.copy_to_host())"
    source = peaks.solution.replace("peaks_on_device(of_block)", on_host)
    source = source.replace(
        "    cells = cuda", "    if len(heights) == 1: return heights\n    cells = cuda"
    )
    result = marked(peaks, source)
    assert result.passed and not result.doubts, result


LARGEST = """
@cuda.jit
def of_blocks(a, found):
    cuda.atomic.max(found, cuda.blockIdx.x, a[cuda.grid(1)])
def largest(a):
    of_blocks[8, 64](a, found := np.zeros(8, a.dtype))
    return {}.max()
"""


@pytest.mark.parametrize("values", [2, 99, 10**6])
def test_data_with_few_values_gives_no_false_zero_and_hides_no_decoy(values):
    cases = lambda rng: [Program(rng.integers(0, values, 512))]  # noqa: E731
    lab = Exercise("largest", cases=cases, reference=np.max)
    assert marked(lab, LARGEST.format("found")).score == 2
    assert (
        marked(lab, LARGEST.replace("(a, found :=", "(a.copy(), found :=").format("a")).score == 0
    )


def test_a_kernel_may_only_move_cells_if_that_is_the_task():
    lab = Exercise("turn", cases=lambda rng: [Program(rng.random((5, 7)))], reference=np.transpose)
    source = """
@cuda.jit
def move(a, out):
    out[cuda.threadIdx.x, cuda.blockIdx.x] = a[cuda.blockIdx.x, cuda.threadIdx.x]
def turn(a):
    move[5, 7](a, out := np.empty((7, 5)))
    return {}
"""
    results = [marked(lab, source.format(each)) for each in ("out", "a.T")]
    assert [(each.score, bool(each.doubts)) for each in results] == [(2, False), (2, True)]
    assert marked(lab, source.format("a.T").replace("] = a[", "] = 2 * a[")).score == 0


@pytest.mark.parametrize(
    "answer, is_flagged",
    [
        ("def scan(a): return r if (r := whole(a))[-1] == a.sum() else np.cumsum(a)", True),
        ("import functools\nscan = functools.partial(whole)", False),
        ("def scan(a): return whole(a).tolist()", False),
    ],
)
def test_a_right_scan_may_be_wrapped(answer, is_flagged):
    result = marked(SCAN, scans.SUMS_ON_HOST.replace("def scan(", "def whole(") + "\n" + answer)
    assert (result.score, bool(result.doubts)) == (3, is_flagged), result


TOTAL = """
@cuda.jit
def clear(out):
    out[0] = 0
@cuda.jit
def add(a, out):
    cuda.atomic.add(out, 0, a[cuda.grid(1)])
def total(a):
    clear[1, 1](out := np.empty(1))
    add[1, len(cells := {})](cells, out)
    return out[0] + {}
"""


@pytest.mark.parametrize(
    "given, rest, score, is_flagged",
    [
        ("a", "0", 2, False),
        ("a[:1]", "a[1:].sum()", 0, False),
        ("np.array([a.sum()])", "0", 0, False),
        ("a.reshape(-1, 8).sum(1)", "0", 2, True),
        ("a[:200]", "a[200:].sum()", 2, True),
    ],
)
def test_a_sum_is_marked_by_how_much_of_it_the_kernels_see(given, rest, score, is_flagged):
    lab = Exercise("total", cases=lambda rng: [Program(rng.random(400))], reference=np.sum)
    result = marked(lab, TOTAL.format(given, rest))
    assert (result.score, bool(result.doubts)) == (score, is_flagged), result


COMPACTION = """
@cuda.jit
def walk(a, out, count):
    for each in a:
        if each > 0:
            out[count[0]] = each
            count[0] += 1
@cuda.jit
def grab(a, out, count):
    if cuda.grid(1) < len(a) and a[cuda.grid(1)] > 0:
        out[cuda.atomic.add(count, 0, 1)] = a[cuda.grid(1)]
def positive(a):
    {}, out := np.empty_like(a), count := np.zeros(1, int))
    return out[: count[0]]
"""


@pytest.mark.parametrize(
    "launch, mistakes",
    [
        ("walk[1, 1](a", ()),
        ("walk[1, 1](a[a > 0]", ("computed-on-host",)),
        ("grab[4, 64](a", ("wrong-value:order-of-blocks",)),
    ],
)
def test_a_result_whose_length_follows_the_data_is_judged(launch, mistakes):
    cases = lambda rng: [Program(rng.normal(size=250))]  # noqa: E731
    lab = Exercise("positive", cases=cases, reference=lambda a: a[a > 0])
    result = marked(lab, COMPACTION.format(launch))
    assert (result.mistakes, result.doubts) == (mistakes, ())


def test_a_kernel_whose_blocks_must_run_in_order_is_wrong_unless_any_order_will_do():
    def cases(rng):
        yield Launch(4, 8, rng.random(32, "f4") + 1, Output(32), np.zeros(1, int))

    lab = Exercise("grab", cases=cases, reference=lambda a, out, count: a)
    source = COMPACTION.partition("def positive")[0]
    assert marked(lab, source).mistakes == ("wrong-value:order-of-blocks",)
    any_order = replace(lab, compare=lambda output, right: np.sort(output) == np.sort(right))
    assert marked(any_order, source).passed


def test_a_grid_that_grows_without_end_is_stopped():
    peaks = EXERCISES["running_peaks"]
    result = marked(peaks, peaks.solution.replace("+ 63) // 64", "+ 63) * 64"))
    assert result.mistakes == ("error",) and "works out the grid" in result.feedback


def test_the_host_may_centre_the_data_for_a_stencil_but_the_row_is_flagged():
    lab = Exercise(
        "scan",
        cases=lambda rng: [Program(rng.random(400))],
        reference=lambda a: np.diff(a - a.mean(), prepend=0),
    )
    source = scans.BY_THE_HOST["finished by a neighbour"]
    source = source.replace("np.cumsum(np.cumsum(a))", "a - a.mean()")
    assert (result := marked(lab, source)).passed and result.doubts, result


def test_an_answer_in_c_may_call_the_one_length_what_it_likes():
    source = """__global__ void add_vectors(float *a, float *b, float *out, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = a[i] + b[i]; }"""
    assert marked(EXERCISES["add_vectors"], source).passed


def test_the_longest_thread_is_counted_exactly():
    @tiling.cuda.jit
    def uneven(a):
        for _ in range(tiling.cuda.grid(1) % 77):
            a[tiling.cuda.grid(1)] += 1

    assert tiling.profile(uneven, 5, 33, np.zeros(165)).longest_thread == 2 * 76
