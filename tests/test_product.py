import warnings

import numpy as np
import pytest

import tiling

A = np.arange(35, dtype=np.float32).reshape(5, 7)
B = np.arange(21, dtype=np.float32).reshape(7, 3) - 9


def assert_like_numpy(a, b, **options):
    product, expected = tiling.matmul(a, b, **options), np.matmul(a, b)
    assert (product.shape, product.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(product, expected)


@pytest.mark.parametrize("kernel", tiling.KERNELS)
def test_every_kernel_can_be_chosen_and_is_quiet(backend, kernel, capfd):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_like_numpy(A, B, kernel=kernel, backend=backend)
    assert [w for w in caught if not issubclass(w.category, DeprecationWarning)] == []
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "a, b",
    [
        pytest.param([[1, 2], [3, 4]], [[5], [6]], id="lists"),
        pytest.param(B.T, A.T, id="transposed"),
        pytest.param(A[::-2, 1::2], B[::3], id="sliced"),
        pytest.param(np.broadcast_to(A[0], (4, 7)), B, id="broadcast"),
        pytest.param(A.astype(">f4"), B.astype(">f4"), id="big-endian"),
        pytest.param(A.astype(np.int32), B, id="int32 and float32"),
        pytest.param(A.astype(np.int32), B.astype(np.int64), id="int32 and int64"),
        pytest.param(A > 9, B, id="bool and float32"),
        pytest.param(A[:0], B, id="no rows"),
        pytest.param(A, B[:, :0], id="no columns"),
        pytest.param(A[:, :0], B[:0], id="no terms"),
    ],
)
def test_inputs_are_read_as_numpy_reads_them(backend, a, b):
    assert_like_numpy(a, b, backend=backend)


@pytest.mark.parametrize(
    "a, b, options, error, message",
    [
        (A, A, {}, ValueError, r"\(5, 7\) and \(5, 7\)"),
        (A, B[:, 0], {}, ValueError, "b has shape.*reshape"),
        (A[None], B, {}, ValueError, "a has shape.*one pair"),
        ([[1, 2], [3]], B, {}, ValueError, "same length"),
        (A.astype(np.float16), B.astype(np.float16), {}, TypeError, "float16.*astype"),
        (A > 0, B > 0, {}, TypeError, "bool.*astype"),
        (A * 1j, B, {}, TypeError, "complex"),
        ([["1"]], [[1]], {}, TypeError, "real numbers"),
        (np.ma.masked_less(A, 3), B, {}, TypeError, "filled"),
        (A, B, {"kernel": "tiled"}, ValueError, "Choose from.*tile"),
        (A, B, {"kernel": print}, TypeError, "tiling.launch"),
        (A, B, {"backend": "cpu"}, ValueError, "emulator"),
        (A, B, {"block": 1, "grid": 1}, ValueError, r"grid=\(2, 3\)"),
        (A[:0], B, {"tile": 0}, ValueError, "tile=0"),
    ],
)
def test_bad_input_names_the_fix(a, b, options, error, message):
    with pytest.raises(error, match=message):
        tiling.matmul(a, b, **options)
