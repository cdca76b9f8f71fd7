"""Reading the matrices of a product, wherever they lie."""

from typing import Any

import numpy as np

from tiling.device.backends import Backend
from tiling.device.borrowing import borrow
from tiling.device.emulated.arrays import DeviceNDArray


def read_factors(a: Any, b: Any, backend: Backend) -> tuple[Any, Any, tuple[int, int], np.dtype]:
    """Both as NumPy or device arrays, uncopied, then the shape and dtype of their product."""
    a, b = _read_matrix("a", a, backend), _read_matrix("b", b, backend)
    if a.shape[1] != b.shape[0]:
        raise ValueError(
            f"Cannot multiply shapes {a.shape} and {b.shape}: the columns of a ({a.shape[1]}) must "
            f"match the rows of b ({b.shape[0]}). Swap the matrices, or transpose one with .T."
        )
    dtype = np.result_type(a.dtype, b.dtype)
    for name, matrix in (("a", a), ("b", b)):
        if is_on_device(matrix) and matrix.dtype != dtype:
            raise TypeError(
                f"{name} is on the device as {matrix.dtype}, but the product is {dtype}. "
                "Give both matrices the same dtype."
            )
    return a, b, (a.shape[0], b.shape[1]), dtype


def read_output(out: Any, a: Any, b: Any, backend: Backend) -> Any:
    """`out` as a NumPy or device array that can take the product of two read factors."""
    c = borrow("out", out, backend)
    shape, dtype = (a.shape[0], b.shape[1]), np.result_type(a.dtype, b.dtype)
    wanted = f"Give an array of shape {shape} and dtype {dtype}."
    if not (isinstance(c, np.ndarray) or is_on_device(c)):
        raise TypeError(f"out is a {type(out).__name__}, which cannot be written into. {wanted}")
    if (tuple(c.shape), c.dtype) != (shape, dtype):
        raise ValueError(f"out has shape {c.shape} and dtype {c.dtype}. {wanted}")
    if isinstance(c, np.ndarray) and not c.flags.writeable:
        raise ValueError("out is read-only. Give an array that can be written, or leave out out.")
    if c.size and any(n > 1 and not step for n, step in zip(shape, c.strides, strict=True)):
        raise ValueError("out is broadcast, so its cells share memory. Give an array of its own.")
    if _overlap(c, a) or _overlap(c, b):
        raise ValueError(
            "out shares memory with a or b, so threads would overwrite cells that others still "
            "read. Give an array of its own."
        )
    return c


def is_on_device(matrix: Any) -> bool:
    return hasattr(type(matrix), "__cuda_ndarray__") and not isinstance(matrix, np.ndarray)


def _read_matrix(name: str, given: Any, backend: Backend) -> Any:
    if np.ma.is_masked(given):
        raise TypeError(f"{name} has masked cells. Give them a value, as in {name}.filled(0).")
    matrix = borrow(name, given, backend)
    if is_on_device(matrix) and isinstance(matrix, DeviceNDArray) != (backend.name == "emulator"):
        matrix = matrix.copy_to_host()  # it belongs to the other back end
    try:
        matrix = matrix if is_on_device(matrix) else np.asarray(matrix)
    except ValueError as error:
        raise ValueError(f"{name} is not a matrix. Give all its rows the same length.") from error
    if matrix.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} has dtype {matrix.dtype}, but the kernels take real numbers. "
            "Give an array of int32, int64, float32 or float64."
        )
    if matrix.ndim != 2:
        fix = (
            "Multiply one pair of matrices at a time."
            if matrix.ndim > 2
            else "Make it one row with reshape(1, -1), or one column with reshape(-1, 1)."
        )
        raise ValueError(f"{name} has shape {matrix.shape}, but must be a 2-D matrix. {fix}")
    return matrix


def _overlap(one: Any, other: Any) -> bool:
    if is_on_device(one) != is_on_device(other) or not (one.size and other.size):
        return False
    return bool(np.shares_memory(_addresses_of(one), _addresses_of(other)))


def _addresses_of(matrix: Any) -> np.ndarray:
    """A NumPy array at the same addresses. That of a GPU's array must never be read."""
    if isinstance(matrix, np.ndarray):
        return matrix
    if isinstance(matrix, DeviceNDArray):
        return matrix._cells
    lender = type("Addresses", (), {"__array_interface__": matrix.__cuda_array_interface__})
    return np.asarray(lender())
