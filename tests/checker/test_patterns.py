"""Where the pattern shows the mistake, the finding names it; elsewhere it guesses nothing."""

import numpy as np
import pytest
from numba import cuda

import tiling


@cuda.jit
def copy(a, c):
    col, row = cuda.grid(2)
    if row < c.shape[0] and col < c.shape[1]:
        c[row, col] = a[row, col]


@cuda.jit
def flat_copy(a, c, n_rows, n_cols):
    col, row = cuda.grid(2)
    if row < n_rows and col < n_cols:
        c[row * n_cols + col] = a[row * n_cols + col]


@cuda.jit
def unguarded(a, c):
    col, row = cuda.grid(2)
    c[row, col] = 1


@cuda.jit
def swapped_subscript(a, c):
    col, row = cuda.grid(2)
    if row < c.shape[0] and col < c.shape[1]:
        c[col, row] = a[row, col]


@cuda.jit
def off_by_one(a, c):
    col, row = cuda.grid(2)
    if row <= c.shape[0] and col < c.shape[1]:
        c[row, col] = 1


@cuda.jit
def no_parentheses(a, c):
    start_row = cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y * 3
    start_col = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x * 3
    for row in range(start_row, min(start_row + 3, c.shape[0])):
        for col in range(start_col, min(start_col + 3, c.shape[1])):
            c[row, col] = a[row, col]


@cuda.jit
def no_block_index(a, c):
    c[cuda.threadIdx.y, cuda.threadIdx.x] = a[cuda.threadIdx.y, cuda.threadIdx.x]


@cuda.jit
def accumulates(a, c):
    col, row = cuda.grid(2)
    c[row, col] += a[row, col]


@cuda.jit
def lower_triangle(a, c):
    col, row = cuda.grid(2)
    if col <= row:
        c[row, col] = a[row, col]


@cuda.jit
def rebinds(a, c):
    c = a[0, 0]  # noqa: F841


@cuda.jit
def small_tile(a, c):
    tile = cuda.shared.array((4, 4), np.float32)
    tile[cuda.threadIdx.y, cuda.threadIdx.x] = 1


@cuda.jit
def forgets_shared_bytes(a, c):
    cuda.shared.array(0, np.float32)[cuda.threadIdx.x] = 1


@cuda.jit
def halves_without_barrier(a, c):
    t, half = cuda.threadIdx.x, 4
    while half:
        if t < half:
            a[0, t] += a[0, t + half]
        half //= 2
    c[0, t] = 1


def check(kernel, grid, block, shape, *extra):
    a, c = np.random.default_rng(0).uniform(1, 9, (2, *shape)).astype(np.float32)
    return tiling.check(kernel, grid, block, a, c, *extra, out=c, expected=a)


@pytest.mark.parametrize(
    "kernel, grid, block, shape, kind, pattern",
    [
        (copy, (3, 1), (4, 4), (7, 14), "unwritten-output", "grid-rounded-down"),
        (copy, (1, 2), (4, 4), (7, 14), "unwritten-output", "grid-too-small"),
        (copy, (2, 4), (4, 4), (7, 14), "unwritten-output", "axes-swapped"),
        (copy, 7, 16, (7, 14), "unwritten-output", "too-few-axes"),
        (no_parentheses, (2, 2), (4, 2), (12, 24), "unwritten-output", "tile-width-on-threadidx"),
        (no_block_index, (2, 2), (4, 4), (8, 8), "unwritten-output", "block-ignored"),
        (lower_triangle, (2, 2), (4, 4), (8, 8), "unwritten-output", None),
        (copy, (2, 2), (4, 4, 2), (8, 8), "race", "axis-ignored"),
        (unguarded, (4, 2), (4, 4), (7, 14), "out-of-bounds", "missing-guard"),
        (off_by_one, (4, 2), (4, 4), (6, 14), "out-of-bounds", "off-by-one"),
        (off_by_one, (4, 2), (4, 4), (7, 14), "out-of-bounds", "off-by-one"),
        (unguarded, (4, 2), (4, 4), (7, 16), "out-of-bounds", "missing-guard"),
        (swapped_subscript, (4, 2), (4, 4), (7, 14), "out-of-bounds", "axes-swapped"),
        (swapped_subscript, (4, 2), (4, 4), (8, 16), "out-of-bounds", "axes-swapped"),
        (swapped_subscript, (2, 2), (4, 4), (7, 7), "wrong-value", "transposed"),
        (rebinds, 1, 1, (2, 2), "unwritten-output", "no-write"),
        (small_tile, 1, (8, 8), (8, 8), "out-of-bounds", "shared-too-small"),
        (forgets_shared_bytes, 1, 8, (8, 8), "out-of-bounds", "shared-too-small"),
        (halves_without_barrier, 1, 8, (1, 8), "race", "missing-barrier"),
        (accumulates, (2, 2), (4, 4), (8, 8), "wrong-value", "output-not-cleared"),
    ],
)
def test_the_first_fault_names_the_mistake(kernel, grid, block, shape, kind, pattern):
    report = check(kernel, grid, block, shape)
    assert (report.faults[0].kind, report.faults[0].pattern) == (kind, pattern), str(report)


@pytest.mark.parametrize("grid", [(3, 1), (1, 2), (2, 4)])
def test_the_grid_that_is_advised_works(grid):
    for report in (
        check(copy, grid, (4, 4), (7, 14)),
        check(flat_copy, grid, (4, 4), (98,), 7, 14),
    ):
        assert "grid=(4, 2)" in report.faults[0].advice
    assert check(copy, (4, 2), (4, 4), (7, 14)).findings == []


def test_cells_that_are_meant_to_stay_as_they_are_give_a_warning():
    a, c = np.ones((8, 8)), np.zeros((8, 8))
    report = tiling.check(lower_triangle, (2, 2), (4, 4), a, c, out=c, expected=np.tril(a))
    assert report.ok and [(w.kind, w.count) for w in report.warnings] == [("unwritten-output", 28)]
    assert not tiling.check(lower_triangle, (2, 2), (4, 4), a, c, out=c).ok


def test_coverage_says_who_wrote_each_cell():
    coverage = check(unguarded, (2, 1), (3, 2), (3, 5)).coverage["c"]
    np.testing.assert_array_equal(coverage.block, [[0, 0, 0, 1, 1]] * 2 + [[-1] * 5])
    np.testing.assert_array_equal(coverage.thread[:2], [[0, 1, 2, 0, 1], [3, 4, 5, 3, 4]])
    np.testing.assert_array_equal(coverage.strays, [[0, 5], [1, 5]])
    assert not coverage.contested.any()


def test_an_integer_output_and_an_output_that_is_an_input_are_named():
    a, whole = np.arange(16).reshape(4, 4) + 0.5, np.zeros((4, 4), int)
    (fault,) = tiling.check(copy, 1, (4, 4), a, whole, out=whole, expected=a).faults
    assert fault.pattern == "truncated"
    assert tiling.check(swapped_subscript, 1, (4, 4), a, a).faults[0].pattern == "aliased"
