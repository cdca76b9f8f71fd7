"""The ways to multiply that a benchmark compares."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numba
import numpy as np

from tiling.device.backends import Backend
from tiling.harness.columns import Row
from tiling.harness.jobs import Job, Launch, bind_launch, device_job, host_job
from tiling.harness.machine import cpu_name
from tiling.kernels import KERNELS

# Compiled code cannot be interrupted, so the loop returns to Python after this many terms.
TERMS_PER_CALL = 2**27


@dataclass(frozen=True)
class Method:
    """A way to multiply. With no back end, it runs on the CPU."""

    name: str
    open_job: Callable[[np.ndarray, np.ndarray, np.ndarray], AbstractContextManager[Job]]
    backend: Backend | None = None
    compiles: bool = True
    # The grid, block and tile columns at a size. Raises ValueError where there is no legal launch.
    widths: Callable[[int], Row] = lambda size: {}
    # A kernel's launch for a, b and c, from which the model predicts.
    launch: Callable[[Any, Any, Any], Launch] | None = None

    def labels(self) -> Row:
        backend = self.backend
        return {
            "method": self.name,
            "origin": backend.origin if backend else "measured",
            "runs_on": backend.name if backend else "cpu",
            "device": backend.device_name if backend else cpu_name(),
        }


@numba.njit
def triple_loop(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    for row in range(c.shape[0]):
        for col in range(c.shape[1]):
            total = c.dtype.type(0)
            for k in range(a.shape[1]):
                total += a[row, k] * b[k, col]
            c[row, col] = total


def loop_method() -> Method:
    def bind(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Callable[[], None]:
        height = max(1, TERMS_PER_CALL // b.size)
        bands = [(a[top : top + height], c[top : top + height]) for top in range(0, len(c), height)]

        def multiply() -> None:
            for a_band, c_band in bands:
                triple_loop(a_band, b, c_band)

        return multiply

    return Method("cpu_loop", partial(host_job, bind))


def numpy_method() -> Method:
    def bind(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Callable[[], object]:
        return partial(np.matmul, a, b, out=c)

    return Method("numpy", partial(host_job, bind), compiles=False)


def kernel_method(name: str, backend: Backend, dtype: np.dtype, **options: Any) -> Method:
    """One of the kit's kernels. `options` are its block, tile and grid."""
    configure = partial(KERNELS[name].configure, dtype=dtype, **options)

    def launch(a: Any, b: Any, c: Any) -> Launch:
        setup = configure(shape=c.shape)
        return Launch(setup.kernel, setup.grid, setup.block, setup.args(a, b, c))

    def bind(a: Any, b: Any, c: Any) -> Callable[[], object]:
        return bind_launch(backend, launch(a, b, c))

    def widths(size: int) -> Row:
        setup = configure(shape=(size, size))
        return {
            column: "x".join(map(str, getattr(setup, column)))
            for column in ("grid", "block", "tile")
        }

    return Method(
        name, partial(device_job, backend.cuda, bind), backend, widths=widths, launch=launch
    )


def cublas_methods(backend: Backend, dtype: np.dtype) -> list[Method]:
    """cuBLAS through CuPy, where there is a GPU and CuPy. It has no integer product."""
    if backend.name != "gpu" or dtype.kind != "f" or find_spec("cupy") is None:
        return []

    @contextmanager
    def open_job(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Iterator[Job]:
        import cupy
        from cupy._core import _routines_linalg as linalg

        def bind(*device_arrays: Any) -> Callable[[], object]:
            a_view, b_view, c_view = map(cupy.asarray, device_arrays)
            return partial(cupy.matmul, a_view, b_view, out=c_view)

        # CUPY_TF32=1 would round the inputs to 10 bits, which the kernels do not get to do.
        users_choice = linalg.get_compute_type(dtype)
        linalg.set_compute_type(dtype, linalg.COMPUTE_TYPE_DEFAULT)
        try:
            with device_job(backend.cuda, bind, a, b, c) as job:
                yield job
        finally:
            linalg.set_compute_type(dtype, users_choice)

    return [Method("cublas", open_job, backend)]
