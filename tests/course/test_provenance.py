"""Who works out a program's result, and how long its longest thread is."""

import numpy as np
import pytest

import tiling
from tests.course import scans
from tiling.course import EXERCISES, Budget, Exercise, Program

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
    assert [marked(lab, source.format(each)).score for each in ("out", "a.T")] == [2, 0]


def test_the_longest_thread_is_counted_exactly():
    @tiling.cuda.jit
    def uneven(a):
        for _ in range(tiling.cuda.grid(1) % 77):
            a[tiling.cuda.grid(1)] += 1

    assert tiling.profile(uneven, 5, 33, np.zeros(165)).longest_thread == 2 * 76
