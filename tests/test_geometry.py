import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiling


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(shape=pairs(0, 14), block=pairs(1, 3), tile=pairs(1, 5), grid=st.none() | pairs(1, 4))
def test_counts_agree_with_visiting_every_thread(shape, block, tile, grid):
    plan = tiling.plan(shape, block, tile, grid)
    covered = np.zeros(shape, bool)
    sizes = []
    for x, y in itertools.product(range(plan.grid[0] * block[0]), range(plan.grid[1] * block[1])):
        cells = covered[y * tile[1] : (y + 1) * tile[1], x * tile[0] : (x + 1) * tile[0]]
        cells[:] = True
        sizes.append(cells.size)

    assert plan.threads == len(sizes)
    assert plan.idle_threads == sizes.count(0)
    assert plan.partial_tiles == sum(0 < size < tile[0] * tile[1] for size in sizes)
    assert plan.uncovered_cells == np.count_nonzero(~covered)
    named = np.zeros(shape, bool)
    named[list(plan.uncovered_rows), :] = named[:, list(plan.uncovered_cols)] = True
    assert np.array_equal(named, ~covered)


@given(shape=pairs(1, 500), block=pairs(1, 32), tile=pairs(1, 9))
def test_the_default_grid_is_the_smallest_that_covers(shape, block, tile):
    plan = tiling.plan(shape, block, tile)
    x, y = plan.grid
    assert plan.uncovered_cells == 0
    for smaller in [(x - 1, y), (x, y - 1)]:
        assert min(smaller) == 0 or tiling.plan(shape, block, tile, smaller).uncovered_cells > 0


@pytest.mark.parametrize(
    "tile, grid, idle, partial", [(8, 1, 0, 0), (10, 1, 0, 3), (16, 1, 3, 0), (1, 8, 0, 0)]
)
def test_sixteen_by_sixteen_with_a_two_by_two_block(tile, grid, idle, partial):
    plan = tiling.plan((16, 16), block=2, tile=tile)
    assert (plan.grid, plan.idle_threads, plan.partial_tiles) == ((grid, grid), idle, partial)


def test_x_is_the_column():
    assert tiling.plan((10, 100), block=(5, 2), tile=(2, 1)).grid == (10, 5)


def test_huge_shapes_are_exact_even_as_numpy_integers():
    n = 10**18 + 1
    plan = tiling.plan(np.array([n, n]), block=np.int32(10))
    assert plan.grid == (10**17 + 1, 10**17 + 1)
    assert plan.idle_threads == (n + 9) ** 2 - n**2
    assert "65,535" in str(plan)


def test_the_explanation_names_the_missing_cells_and_the_grid_that_would_do():
    plan = tiling.plan((16, 13), block=2, tile=(3, 5), grid=(2, 1))
    for text in (str(plan), plan._repr_html_()):
        assert "rows 10 to 15 and column 12" in text
        assert "grid=(3, 2)" in text


@pytest.mark.parametrize("option", ["block", "tile", "grid"])
@pytest.mark.parametrize(
    "width, error",
    [
        *[(width, ValueError) for width in (0, -1, (4, 0), (), (2,), (2, 2, 2))],
        *[(width, TypeError) for width in (2.5, 2.0, (2, 1.5), "16", True, float("nan"))],
    ],
)
def test_a_bad_width_is_refused_by_name(option, width, error):
    with pytest.raises(error, match=f"^{option}="):
        tiling.plan((8, 8), **{option: width})


@pytest.mark.parametrize("shape", [8, (8,), (8, 8, 8), (8, -1), (8, 2.5), "88", None])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises((TypeError, ValueError), match=r"^shape="):
        tiling.plan(shape)


def test_a_block_holds_1024_threads_and_no_more():
    assert tiling.plan((8, 8), block=(1024, 1)).threads == 8 * 1024
    with pytest.raises(ValueError, match="1025 threads"):
        tiling.plan((8, 8), block=(41, 25))
