"""`tiling.matmul`: copy in, launch a kernel of the ladder, copy out."""

from typing import Any

import numpy as np

from tiling.device.backends import Backend, choose_backend
from tiling.device.borrowing import is_foreign
from tiling.device.launching import launch
from tiling.geometry import Widths
from tiling.kernels import find_kernel
from tiling.operands import is_on_device, read_factors, read_output


def matmul(
    a: Any,
    b: Any,
    kernel: str = "tile",
    block: Widths | None = None,
    tile: Widths | None = None,
    grid: Widths | None = None,
    backend: str = "auto",
    *,
    out: Any = None,
) -> Any:
    """The product of an M x K and a K x N matrix, computed by the named kernel.

    A width is an int, for a square, or (x, y). The result has the dtype of NumPy's `a @ b`. It is
    `out` if that is given, a device array if `a` or `b` is on the device, and else a NumPy array.
    Arrays of CuPy, PyTorch and the like are used in place, if they lie where the kernel runs.
    """
    device = choose_backend(backend)
    left, right, shape, dtype = read_factors(a, b, device)
    setup = find_kernel(kernel).configure(shape, dtype, block, tile, grid)
    c = None if out is None else read_output(out, left, right, device)
    stays_on_device = is_on_device(left) or is_on_device(right)

    # The emulator runs on the CPU, so there a host tensor is already in place.
    on_host = device.name == "emulator" and any(map(is_foreign, (a, b, out)))
    left, right = (_within_reach(matrix, dtype, device, on_host) for matrix in (left, right))
    if c is None:
        c = (device.cuda.device_array if stays_on_device else np.empty)(shape, dtype)
    in_place = is_on_device(c) or (on_host and c.flags.aligned)
    target: Any = c if in_place else device.cuda.device_array(shape, dtype)
    if all(shape):
        args = setup.args(left, right, target)
        launch(setup.kernel, setup.grid, setup.block, *args, backend=device.name)

    if in_place:
        device.cuda.default_stream().synchronize()  # another library may read it on any stream
    elif out is None:
        target.copy_to_host(c)
    else:
        c[...] = target.copy_to_host()  # `out` may have any layout
    return c if out is None else out


def _within_reach(matrix: Any, dtype: np.dtype, device: Backend, on_host: bool) -> Any:
    if is_on_device(matrix):
        return matrix
    if on_host:
        return np.require(matrix, dtype, ["A"])
    # Always the same flags: each new layout would compile the kernel again.
    return device.cuda.to_device(np.require(matrix, dtype, ["C", "A", "W"]))
