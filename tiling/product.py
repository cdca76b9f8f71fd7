"""`tiling.matmul`: copy in, launch a kernel of the ladder, copy out."""

import numpy as np
from numpy.typing import ArrayLike

from tiling.device.backends import choose_backend
from tiling.device.launching import launch
from tiling.geometry import Widths
from tiling.kernels import find_kernel


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    kernel: str = "tile",
    block: Widths | None = None,
    tile: Widths | None = None,
    grid: Widths | None = None,
    backend: str = "auto",
) -> np.ndarray:
    """The product of an M x K and a K x N matrix, computed by the named kernel.

    A width is an int, for a square, or (x, y). The result has the dtype of NumPy's `a @ b`.
    """
    a, b = _read_matrix("a", a), _read_matrix("b", b)
    if a.shape[1] != b.shape[0]:
        raise ValueError(
            f"Cannot multiply shapes {a.shape} and {b.shape}: the columns of a ({a.shape[1]}) must "
            f"match the rows of b ({b.shape[0]}). Swap the matrices, or transpose one with .T."
        )
    shape, dtype = (a.shape[0], b.shape[1]), np.result_type(a, b)
    setup = find_kernel(kernel).configure(shape, dtype, block, tile, grid)
    device = choose_backend(backend)
    if a.size == 0 or b.size == 0:
        return np.zeros(shape, dtype)

    # Always the same flags: each new layout would compile the kernel again.
    device_a = device.cuda.to_device(np.require(a, dtype, ["C", "A", "W"]))
    device_b = device.cuda.to_device(np.require(b, dtype, ["C", "A", "W"]))
    device_c = device.cuda.device_array(shape, dtype)
    args = setup.args(device_a, device_b, device_c)
    launch(setup.kernel, setup.grid, setup.block, *args, backend=device.name)
    return device_c.copy_to_host()


def _read_matrix(name: str, given: ArrayLike) -> np.ndarray:
    if np.ma.is_masked(given):
        raise TypeError(f"{name} has masked cells. Give them a value, as in {name}.filled(0).")
    try:
        matrix = np.asarray(given)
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
