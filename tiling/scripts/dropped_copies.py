"""Calls of `copy_to_host()` whose new array is thrown away before anything can read it."""

import dis
import functools
import inspect
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType
from typing import Any

from tiling.checker.report import Finding, Witness
from tiling.device.emulated.allocation import MappedNDArray
from tiling.device.emulated.arrays import DeviceNDArray
from tiling.patching import patched
from tiling.source import Place, is_in_the_kit

_JUMPS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


class DroppedCopies:
    """It is known that the values were lost, but not whether they were wanted. So these warn."""

    def __init__(self) -> None:
        self._made: Counter[Place] = Counter()
        self._dropped: Counter[tuple[Place, Place]] = Counter()  # by the copy's line and the drop's

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as patches:
            for owner in (DeviceNDArray, MappedNDArray):
                patches.enter_context(patched(owner, copy_to_host=self._wrap(owner.copy_to_host)))
            yield

    @property
    def findings(self) -> list[Finding]:
        lost: Counter[Place] = Counter()
        for (copy, _), count in self._dropped.items():
            lost[copy] += count
        # If some callers keep a function's result, the others call it to warm up or to time it.
        return [
            _finding(copy, drop, count)
            for (copy, drop), count in self._dropped.items()
            if copy == drop or lost[copy] == self._made[copy]
        ]

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def copy_to_host(array: Any, ary: Any = None, stream: Any = 0) -> Any:
            result, here = original(array, ary, stream), inspect.currentframe()
            frame = here and here.f_back
            del here  # a frame that holds itself would keep the result alive
            return self._follow(result, frame) if ary is None and frame else result

        return copy_to_host

    def _follow(self, result: Any, caller: FrameType) -> Any:
        copy = Place.of(caller)
        self._made[copy] += 1
        frame: FrameType | None = caller
        while frame and _is_the_scripts(frame) and _next_step(frame).opname == "RETURN_VALUE":
            frame = frame.f_back
        if not (frame and _is_the_scripts(frame) and _next_step(frame).opname == "POP_TOP"):
            return result
        # The caller may be C code that keeps the array, as in results.extend(map(fetch, arrays)).
        # So the array must be seen to end at that step. Listeners hold the original, hence a twin.
        twin, step = result.copy(order="K"), (id(frame), _next_step(frame).offset)
        weakref.finalize(twin, self._freed, step, copy, Place.of(frame)).atexit = False
        return twin

    def _freed(self, step: tuple[int, int], copy: Place, drop: Place) -> None:
        frame = inspect.currentframe()
        while frame is not None:
            if (id(frame), frame.f_lasti) == step:
                self._dropped[copy, drop] += 1
            frame = frame.f_back


def _is_the_scripts(frame: FrameType) -> bool:
    """Libraries drop results for their own reasons, as timeit does."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_library = package in sys.stdlib_module_names or package.startswith("numba")
    place = Place.of(frame)
    return bool(place.source) and not is_library and not is_in_the_kit(place.file)


def _next_step(frame: FrameType) -> dis.Instruction:
    """The instruction that receives the result of the call which the frame is making."""
    return _step_after(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def _step_after(code: CodeType, offset: int) -> dis.Instruction:
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    step = next((each for each in steps if each.offset > offset), steps[-1])
    while step.opname in _JUMPS:  # out of one branch of `x if test else y`
        step = next(each for each in steps if each.offset >= step.argval)
    return step


def _finding(copy: Place, drop: Place, count: int) -> Finding:
    if copy == drop:
        witnesses = [Witness(copy, verb="copies into a new array, and drops it")]
    else:
        witnesses = [Witness(copy, verb="returns a new array"), Witness(drop, verb="drops it")]
    return Finding(
        "dropped-copy",
        "The result of copy_to_host() is thrown away",
        "Given no host array, copy_to_host() makes a new one and returns it. Nothing keeps that, "
        "so none of your arrays gets the values. This is only a warning, because a copy may also "
        "be made just to time it, or to wait. To show that you mean that, write `_ = ...`.",
        f"Assign the result on line {drop.line}, as in `host = ...`. Or pass the host array as "
        f"the first argument on line {copy.line}, as in `.copy_to_host(host)`.",
        tuple(witnesses),
        count=count,
        is_fault=False,
    )
