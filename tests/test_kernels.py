import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiling
from tiling import KERNELS

AWKWARD_SHAPES = [(1, 1, 1), (15, 4, 17), (33, 70, 5), (130, 17, 131), (3, 16, 260)]


def run(backend, name, a, b, **options):
    """The kernel's product, from an output in which a cell that nobody wrote cannot pass."""
    poison = np.nan if a.dtype.kind == "f" else np.iinfo(a.dtype).min
    c = np.full((a.shape[0], b.shape[1]), poison, a.dtype)
    setup = KERNELS[name].configure(c.shape, c.dtype, **options)
    tiling.launch(setup.kernel, setup.grid, setup.block, *setup.args(a, b, c), backend=backend)
    return c


def small_whole_numbers(m, k, n, dtype=np.float32):
    """Their sums are exact in any order, so that products can be compared for equality."""
    rng = np.random.default_rng(0)
    return rng.integers(-9, 10, (m, k)).astype(dtype), rng.integers(-9, 10, (k, n)).astype(dtype)


def test_the_ladder_is_in_teaching_order():
    assert " ".join(KERNELS) == "uncoalesced naive tile strided shared register tuned"


@pytest.mark.parametrize("name", KERNELS)
class TestEveryKernel:
    @pytest.mark.parametrize("m, k, n", AWKWARD_SHAPES)
    def test_every_cell_is_right(self, backend, name, m, k, n):
        a, b = small_whole_numbers(m, k, n)
        np.testing.assert_array_equal(run(backend, name, a, b), a @ b)

    def test_a_spare_block_does_no_harm(self, backend, name):
        a, b = small_whole_numbers(9, 5, 7)
        np.testing.assert_array_equal(run(backend, name, a, b, grid=(3, 2)), a @ b)

    def test_infinity_stays_in_its_own_row(self, backend, name):
        a, b = np.ones((5, 3), np.float32), np.ones((3, 4), np.float32)
        a[4, 2] = np.inf
        expected = np.repeat([[3], [3], [3], [3], [np.inf]], 4, axis=1)
        np.testing.assert_array_equal(run(backend, name, a, b), expected)

    def test_float32_is_summed_in_float32(self, backend, name):
        a = np.array([[2**24, 1, 1, -(2**24)]], np.float32)  # float64 would keep the ones
        assert run(backend, name, a, np.ones((4, 1), np.float32)) == 0

    @pytest.mark.parametrize("dtype", [np.int32, np.int64])
    def test_integers_wrap_as_in_numpy(self, backend, name, dtype):
        rng, limits = np.random.default_rng(1), np.iinfo(dtype)
        a, b = (rng.integers(limits.min, limits.max, size, dtype) for size in [(9, 19), (19, 70)])
        np.testing.assert_array_equal(run(backend, name, a, b), a @ b)

    def test_float64_keeps_its_precision(self, backend, name):
        rng = np.random.default_rng(2)
        a, b = rng.random((9, 19)), rng.random((19, 70))
        np.testing.assert_allclose(run(backend, name, a, b), a @ b, rtol=1e-13)

    def test_another_shape_gets_the_same_kernel(self, name):
        first = KERNELS[name].configure((8, 8), "int64")
        second = KERNELS[name].configure((99, 7), np.longlong, first.block, first.tile)
        assert second.kernel is first.kernel


@pytest.mark.parametrize("name", ["tile", "strided"])
@pytest.mark.parametrize("tile", [8, 10, 16, 1])
def test_sixteen_by_sixteen_with_a_two_by_two_block(backend, name, tile):
    a, b = small_whole_numbers(16, 16, 16)
    np.testing.assert_array_equal(run(backend, name, a, b, block=2, tile=tile), a @ b)


widths = st.tuples(st.integers(1, 7), st.integers(1, 7))
shapes = st.tuples(st.integers(1, 40), st.integers(1, 9), st.integers(1, 40))


@given(shape=shapes, block=widths, tile=widths)
def test_tile_is_right_for_any_widths(backend, shape, block, tile):
    a, b = small_whole_numbers(*shape)
    np.testing.assert_array_equal(run(backend, "tile", a, b, block=block, tile=tile), a @ b)


@given(shape=shapes, block=widths, tile=widths, grid=widths)
def test_strided_is_right_for_any_grid(backend, shape, block, tile, grid):
    a, b = small_whole_numbers(*shape)
    c = run(backend, "strided", a, b, block=block, tile=tile, grid=grid)
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize(
    "name, options",
    [
        ("uncoalesced", {"block": (3, 5)}),
        ("naive", {"block": (3, 5)}),
        ("strided", {"block": 32}),
        ("shared", {"block": (3, 5)}),
        ("shared", {"block": (7, 2)}),
        ("register", {"block": (3, 2), "tile": (2, 5)}),
    ],
)
def test_other_widths(backend, name, options):
    a, b = small_whole_numbers(23, 11, 31)
    np.testing.assert_array_equal(run(backend, name, a, b, **options), a @ b)


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("naive", {"tile": 4}, "no tile option"),
        ("shared", {"tile": 16}, "no tile option"),
        ("tuned", {"block": 8}, "no block option"),
        ("tile", {"block": 33}, "1089 threads"),
        ("tile", {"tile": 2**62}, "too wide"),
        ("tile", {"grid": (2, 1)}, r"rows 32 to 39 uncovered.*grid=\(1, 2\)"),
        ("uncoalesced", {"grid": (1, 2)}, r"rows 16 to 39 uncovered.*grid=\(3, 2\)"),
        ("strided", {"grid": (1, 65536)}, "65535 blocks along y"),
        ("register", {"block": 32, "tile": 16}, "65536 bytes of shared memory"),
        ("register", {"block": 1, "tile": 300}, "local memory"),
        ("tuned", {"grid": (2**26, 1)}, "32 bits"),
    ],
)
def test_a_bad_launch_is_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        KERNELS[name].configure((40, 20), np.float64, **options)


def test_a_matrix_too_tall_for_the_grid_is_left_to_strided():
    shape = (16 * 65535 + 1, 1)
    with pytest.raises(ValueError, match=r"65535 blocks along y.*strided"):
        KERNELS["naive"].configure(shape, np.float32)
    assert KERNELS["strided"].configure(shape, np.float32, tile=1).grid == (1, 65535)


def test_tuned_refuses_more_terms_than_it_can_count():
    a = np.broadcast_to(np.float32(1), (1, 2**32))
    with pytest.raises(ValueError, match="counts only to"):
        KERNELS["tuned"].configure((1, 1), a.dtype).args(a, a.T, a[:, :1])
