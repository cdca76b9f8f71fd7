"""Whether a method can afford a size, found out before it is tried."""

import math

import numpy as np
import psutil

from tiling.harness.methods import Method
from tiling.harness.verification import Problem

FIRST_PILOT_SIZE = 8
# A shorter run may be mostly overhead, which does not grow with the size.
TELLING_RUN_MS = 50.0
USABLE_SHARE_OF_MEMORY = 0.8


class Forecast:
    """Estimates how long a method will take, from pilot runs and from the rows so far."""

    def __init__(self, method: Method, dtype: np.dtype) -> None:
        self._method, self._dtype = method, dtype
        self._size, self._total_ms = 0, 0.0
        self.compile_ms = math.nan

    def note(self, size: int, total_ms: float) -> None:
        if size >= self._size:
            self._size, self._total_ms = size, total_ms

    def seconds_at(self, size: int) -> float:
        """The time of one run, scaled by the cube of the size. The first call compiles."""
        if not self._size:
            cold_ms, warm_ms = self._pilot(min(size, FIRST_PILOT_SIZE))
            if self._method.compiles:
                self.compile_ms = max(0.0, cold_ms - warm_ms)
        while self._total_ms < TELLING_RUN_MS and 2 * self._size < size:
            self._pilot(2 * self._size)
        return self._total_ms * (size / self._size) ** 3 / 1e3

    def _pilot(self, size: int) -> tuple[float, float]:
        problem = Problem.random(size, self._dtype)
        with self._method.open_job(problem.a, problem.b, problem.poisoned_output()) as job:
            cold_ms, warm_ms = job().total_ms, job().total_ms
        self.note(size, min(cold_ms, warm_ms))
        return cold_ms, warm_ms


def time_excess(seconds: float, time_limit: float) -> str | None:
    """Why a run of this length is skipped, or None if it is not."""
    if seconds > time_limit:
        return f"one run would take about {seconds:.3g} s, over the limit of {time_limit:g} s"
    return None


def memory_shortfall(method: Method, size: int, dtype: np.dtype) -> str | None:
    """Why the matrices do not fit, or None if they do."""
    matrices = 3 * size**2 * dtype.itemsize
    verifying = 4 * size**2 * np.dtype(np.float64).itemsize
    demands = {"host": (matrices + verifying, psutil.virtual_memory().available)}
    if method.backend and method.backend.name == "gpu":
        demands["GPU"] = (matrices, method.backend.cuda.current_context().get_memory_info().free)
    elif method.backend:  # the emulated device's arrays are in host memory too
        demands["host"] = (2 * matrices + verifying, demands["host"][1])
    for place, (needed, free) in demands.items():
        if needed > (usable := USABLE_SHARE_OF_MEMORY * free):
            return (
                f"needs {needed / 2**30:,.1f} GiB of {place} memory, "
                f"and {usable / 2**30:,.1f} GiB can be spared"
            )
    return None
