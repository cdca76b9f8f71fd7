"""Cases in which the answer is host code: it copies, launches and waits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numba.cuda
import numpy as np

import tiling
from tiling.course.attempts import NO_OUTPUT, Outcome
from tiling.course.budgets import Budget
from tiling.course.cases import faults_of
from tiling.device import emulated


@dataclass(frozen=True)
class HostCall:
    """`answer(*prepare())` returns an array. It runs on a timeline, which a budget's figure takes.

    `prepare` is called for each run, since an answer uses up its buffers.
    """

    description: str
    args: tuple[Any, ...]
    prepare: Callable[[], tuple[Any, ...]]

    def __str__(self) -> str:
        return self.description

    def run(self, answer: Any, budget: Budget | None) -> Outcome:
        timeline, output = self._record(answer)
        if timeline.faults:  # the values then depend on which stream was quicker
            return Outcome(None, faults_of(timeline.faults))
        if output is None:
            return Outcome(None, (NO_OUTPUT,))
        return Outcome(output, (), float(budget.figure(timeline)) if budget else None)

    def views(self, answer: Any, expected: np.ndarray, budget: Budget | None) -> list[Any]:
        from tiling.pictures import plot_timeline

        timeline, _ = self._record(answer)
        return [timeline, plot_timeline(timeline)]

    def _record(self, answer: Any) -> tuple[Any, np.ndarray | None]:
        function, args = on_device(answer, emulated), self.prepare()
        emulated.synchronize()
        try:
            with tiling.timeline(gpu="T4", backend="emulator") as timeline:
                output = _read(function(*args))
        except Exception:
            with suppress(Exception):  # or its queued work would fail the next answer
                emulated.synchronize()
            raise
        emulated.synchronize()
        return timeline, output


def _read(returned: Any) -> np.ndarray | None:
    """At once, as a caller would: a result that is still on its way is the answer's fault."""
    if returned is None:
        return None
    if not isinstance(returned, np.ndarray) or returned.dtype.kind not in "iuf":
        raise TypeError(f"Return a NumPy array of numbers, not a {type(returned).__name__}.")
    return np.array(returned.copy())


def on_device(function: Any, device: Any) -> FunctionType:
    """A twin of the function, and of its helpers, in which `cuda` means `device`."""
    if not isinstance(function, FunctionType):
        raise TypeError("This answer is host code: a plain function, without @cuda.jit.")
    names = dict(function.__globals__)

    def twin(original: FunctionType) -> FunctionType:
        parts = original.__name__, original.__defaults__, original.__closure__
        copy = FunctionType(original.__code__, names, *parts)
        copy.__kwdefaults__ = original.__kwdefaults__
        return copy

    for name, value in function.__globals__.items():
        if value is emulated or value is numba.cuda:
            names[name] = device
        elif type(value) is FunctionType and value.__globals__ is function.__globals__:
            names[name] = twin(value)
    return twin(function)
