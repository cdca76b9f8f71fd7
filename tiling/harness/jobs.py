"""One timed run of a product, on the host or on a device."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tiling.device.backends import Backend
from tiling.device.emulated.kernel import Kernel
from tiling.device.launching import launch
from tiling.limits import LaunchShape


class Launch(NamedTuple):
    """The parts of `kernel[grid, block, 0, shared_bytes](*args)`."""

    kernel: Any
    grid: Any
    block: Any
    args: tuple[Any, ...]
    shared_bytes: int = 0


class Lap(NamedTuple):
    """The times of one run."""

    time_ms: float
    total_ms: float
    copy_in_ms: float = math.nan
    copy_out_ms: float = math.nan


# Calling a job leaves the product in the host's output array.
Job = Callable[[], Lap]
# Given a, b and c, returns the call that computes c. Only that call is timed.
Binder = Callable[[Any, Any, Any], Callable[[], object]]


def bind_launch(backend: Backend, parts: Launch) -> Callable[[], object]:
    """The launch as one call. On a GPU it is Numba's alone: our checks would be timed with it."""
    kernel, grid, block, args, shared_bytes = parts
    if backend.name != "gpu" or isinstance(kernel, Kernel):  # launch() explains the latter
        return partial(
            launch, kernel, grid, block, *args, shared_bytes=shared_bytes, backend=backend.name
        )
    shape = LaunchShape.of(grid, block, shared_bytes)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # small grids are part of the lesson
        configured = kernel[shape.grid, shape.block, 0, shape.shared_bytes]
    return partial(configured, *args)


@contextmanager
def host_job(bind: Binder, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Iterator[Job]:
    multiply = bind(a, b, c)

    def run() -> Lap:
        start = perf_counter()
        multiply()
        time_ms = 1e3 * (perf_counter() - start)
        return Lap(time_ms, total_ms=time_ms)

    yield run


@contextmanager
def device_job(
    cuda: Any, bind: Binder, a: np.ndarray, b: np.ndarray, c: np.ndarray
) -> Iterator[Job]:
    """A round trip through `cuda`. Memory is allocated once, outside the times."""
    device_a, device_b = (cuda.device_array(host.shape, host.dtype) for host in (a, b))
    device_c = cuda.to_device(c)  # so that the poison is where the kernel writes
    enqueue = bind(device_a, device_b, device_c)
    before, after = cuda.event(), cuda.event()

    def run() -> Lap:
        start = perf_counter()
        device_a.copy_to_device(a)
        device_b.copy_to_device(b)
        cuda.synchronize()  # a copy from pageable memory can return before it has arrived
        copied_in = perf_counter()

        before.record()
        enqueue()
        after.record()
        after.synchronize()  # a launch returns at once, and elapsed time does not wait
        computed = perf_counter()

        device_c.copy_to_host(c)
        cuda.synchronize()
        end = perf_counter()
        return Lap(
            time_ms=cuda.event_elapsed_time(before, after),
            total_ms=1e3 * (end - start),
            copy_in_ms=1e3 * (copied_in - start),
            copy_out_ms=1e3 * (end - computed),
        )

    cuda.synchronize()
    with cuda.defer_cleanup():  # Numba frees memory in bursts, which would land in some lap
        yield run
