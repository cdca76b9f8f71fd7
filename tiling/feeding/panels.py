"""A matrix product whose device memory does not grow with the rows of `a`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tiling.device.backends import choose_backend
from tiling.device.launching import launch
from tiling.feeding.arguments import read_count
from tiling.feeding.pipelining import pipeline
from tiling.kernels import find_kernel
from tiling.operands import is_on_device, read_factors, read_output


def matmul_in_panels(
    a: ArrayLike,
    b: ArrayLike,
    panel_rows: int = 1024,
    buffers: int = 2,
    *,
    kernel: str = "tile",
    out: Any = None,
    backend: str = "auto",
) -> Any:
    """`a @ b`, with `b` kept on the device while `a` passes through it in panels of rows.

    The device holds K * N + buffers * panel_rows * (K + N) numbers, however tall `a` is. It and
    `out` may be memory-mapped files.
    """
    panel_rows, buffers = read_count("panel_rows", panel_rows), read_count("buffers", buffers)
    device, description = choose_backend(backend), find_kernel(kernel)
    left, right, shape, dtype = read_factors(a, b, device)
    c = np.empty(shape, dtype) if out is None else read_output(out, left, right, device)
    if any(map(is_on_device, (left, right, c))):
        raise TypeError("Panels are for matrices on the host. For device arrays, use matmul.")
    description.configure((min(panel_rows, shape[0]), shape[1]), dtype)  # refuses early
    device_b = device.cuda.to_device(np.require(right, dtype, ["C", "A", "W"]))

    def multiply(panel: Any, product: Any, stream: Any) -> None:
        setup = description.configure(product.shape, dtype)
        args = setup.args(panel, device_b, product)
        launch(setup.kernel, setup.grid, setup.block, *args, stream=stream, backend=device.name)

    tops = range(0, shape[0], panel_rows)
    products = pipeline(
        multiply,
        (left[top : top + panel_rows].astype(dtype, copy=False) for top in tops),
        buffers,
        result_shape=lambda panel: (panel[0], shape[1]),
        backend=device.name,
    )
    for top, product in zip(tops, products, strict=True):
        c[top : top + panel_rows] = product
    return c if out is None else out
