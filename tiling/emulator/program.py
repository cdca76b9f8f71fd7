"""A kernel compiled for one list of argument types, and the cache of those."""

import inspect
import weakref
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from numba import config, types
from numba.core.compiler_lock import global_compiler_lock

from tiling.emulator.codegen import machine
from tiling.emulator.codegen.divergence import CannotVectorise
from tiling.emulator.frontend import arguments
from tiling.emulator.frontend.builtin import one_of
from tiling.emulator.frontend.device_functions import declared_signatures
from tiling.emulator.frontend.numba_errors import as_typing_error
from tiling.emulator.frontend.unit import Unit
from tiling.emulator.protocol import Mode
from tiling.emulator.regions import named_leaves
from tiling.emulator.sites import Action
from tiling.errors import BackendError, CompileError, LaunchError, NotModelledError
from tiling.limits import MAX_SHARED_BYTES, MAX_THREADS_PER_BLOCK, LaunchShape

# In a narrower block a gang would be mostly idle lanes.
_NARROWEST_GANG = 4

_programs: "weakref.WeakKeyDictionary[Any, dict[Any, Program]]" = weakref.WeakKeyDictionary()


class Program:
    def __init__(
        self, function: Any, argument_types: tuple[Any, ...], mode: Mode, debug: bool
    ) -> None:
        self.name: str = function.__name__
        self.argument_types = argument_types
        self.most_threads = MAX_THREADS_PER_BLOCK
        self.unit = Unit(mode, debug, may_capture=mode is Mode.FAST)
        self.sites = self.unit.sites
        self._thread = machine.flatten(self.unit.translate(function, argument_types))
        self._steps: dict[int, machine.NativeStep] = {}

    def does(self, action: Action) -> bool:
        return any(site.action is action for site in self.sites)

    def step_for(self, shape: LaunchShape) -> machine.NativeStep:
        """The fastest machine code for a block of this shape."""
        wants_gangs = shape.block[0] >= _NARROWEST_GANG and self._suits_gangs()
        return self.step(machine.gang_width() if wants_gangs else 1)

    def step(self, lanes: int) -> machine.NativeStep:
        """Machine code for `lanes` threads at a time, or for one if the kernel allows no more."""
        with global_compiler_lock:
            if lanes not in self._steps:
                try:
                    self._steps[lanes] = machine.NativeStep(self._thread, lanes)
                except CannotVectorise:
                    self._steps[lanes] = self.step(1)
            return self._steps[lanes]

    def _suits_gangs(self) -> bool:
        """A gang has one mailbox and no local memory, and reports to no observer."""
        return (
            self.unit.mode is Mode.FAST
            and not self.unit.locals.arrays
            and not any(map(self.does, (Action.WARP_OPERATION, Action.PRINT)))
            and all(s.name == "cuda.syncthreads" for s in self.sites if s.action is Action.BARRIER)
        )

    def check_fits(self, shape: LaunchShape) -> None:
        if shape.threads_per_block > self.most_threads:
            raise LaunchError(
                f"{self.name} is launched with {shape.threads_per_block} threads in a block, but "
                f"its launch_bounds allow {self.most_threads}. Use a smaller block, or raise them."
            )
        static = sum(array.nbytes for array in self.unit.shared.arrays)
        if static + shape.shared_bytes > MAX_SHARED_BYTES:
            raise LaunchError(
                f"{self.name} has {static:,} bytes of shared arrays and is launched with "
                f"{shape.shared_bytes:,} more, but a block gets {MAX_SHARED_BYTES:,} in all. "
                "Stage smaller tiles."
            )


def python_function(kernel: Any) -> Callable[..., Any]:
    """The function under `@cuda.jit`, whichever implementation of Numba's CUDA target made it."""
    function = getattr(kernel, "py_func", None)
    if not inspect.isfunction(function):
        name = getattr(kernel, "__name__", repr(kernel))
        raise TypeError(
            f"{name} is not a kernel. Put @cuda.jit above the function, and pass the function "
            "itself, without [grid, block]."
        )
    if getattr(kernel, "targetoptions", {}).get("device"):
        raise TypeError(
            f"{function.__name__} is a device function, which only a kernel can call. "
            "To launch it, remove device=True."
        )
    return function


def parameter_names(kernel: Any, args: Sequence[Any]) -> list[str]:
    """The kernel's name for each argument. Raises TypeError if their number is wrong."""
    function = python_function(kernel)
    names = list(inspect.signature(function).parameters)
    if len(names) != len(args):
        raise TypeError(
            f"{function.__name__}({', '.join(names)}) takes {len(names)} arguments, but the "
            f"launch gives {len(args)}. Pass one for each parameter."
        )
    return names


def named_arguments(kernel: Any, args: Sequence[Any]) -> dict[str, Any]:
    pairs = zip(parameter_names(kernel, args), args, strict=True)
    return dict(leaf for pair in pairs for leaf in named_leaves(*pair))


def program_for(kernel: Any, args: Sequence[Any], mode: Mode = Mode.FAST) -> Program:
    """Compile `kernel` for arguments like these, unless that has been done."""
    given = tuple(map(arguments.type_of, parameter_names(kernel, args), args))
    return compile_kernel(kernel, _as_declared(kernel, given), mode)


def compile_kernel(kernel: Any, argument_types: tuple[Any, ...], mode: Mode = Mode.FAST) -> Program:
    function = python_function(kernel)
    if config.DISABLE_JIT:
        raise BackendError("The emulator needs Numba's compiler. Unset NUMBA_DISABLE_JIT.")
    with global_compiler_lock:
        known = _programs.setdefault(kernel, {})
        if (argument_types, mode) not in known:
            debug = is_debugged(kernel)
            try:
                known[argument_types, mode] = Program(function, argument_types, mode, debug)
            except CompileError as error:
                raise as_typing_error(error.reason, error.place) from None
            except NotModelledError as error:
                raise error.with_traceback(None) from None  # the frames are the compiler's
            known[argument_types, mode].most_threads = most_threads(kernel)
        return known[argument_types, mode]


def compiled_for(kernel: Any) -> list[tuple[Any, ...]]:
    """The lists of argument types for which `kernel` has been compiled."""
    return list(dict.fromkeys(argument_types for argument_types, _ in _programs.get(kernel, ())))


def result_type(function: Any, argument_types: tuple[Any, ...]) -> Any:
    """What a device function returns for such arguments."""
    with global_compiler_lock:
        callee = Unit(Mode.FAST, debug=False, may_capture=True).device_function(function)
        return callee.typer(*argument_types).return_type


def is_debugged(kernel: Any) -> bool:
    return bool(getattr(kernel, "targetoptions", {}).get("debug"))


def most_threads(kernel: Any) -> int:
    """The largest block that the kernel's `launch_bounds` allow."""
    bounds = getattr(kernel, "targetoptions", {}).get("launch_bounds") or MAX_THREADS_PER_BLOCK
    parts = bounds if isinstance(bounds, tuple) else (bounds,)
    if len(parts) > 3 or not all(isinstance(part, Integral) and int(part) > 0 for part in parts):
        raise ValueError(f"launch_bounds={bounds!r} must be one to three positive ints.")
    return int(parts[0])


def _spell(kinds: Sequence[Any]) -> str:
    return f"({', '.join(map(str, kinds))})"


def _ignoring_sign(given: Any, declared: Any) -> Any:
    """Given one signature, a GPU reads any array's bits as declared. Only a sign is harmless."""
    are_arrays = isinstance(given, types.Array) and isinstance(declared, types.Array)
    if are_arrays and str(given.dtype).lstrip("u") == str(declared.dtype).lstrip("u"):
        return given.copy(dtype=declared.dtype)
    return given


def _as_declared(kernel: Any, given: tuple[Any, ...]) -> tuple[Any, ...]:
    declared = declared_signatures(kernel)
    if len(declared) == 1 and len(declared[0].args) == len(given):
        given = tuple(map(_ignoring_sign, given, declared[0].args))
    chosen = one_of(*declared)(*given) if declared else types.none(*given)
    if chosen is None:
        raise TypeError(
            f"No matching definition: {kernel.py_func.__name__} is declared for "
            f"{' or '.join(_spell(each.args) for each in declared)}, but is given {_spell(given)}. "
            "Convert the arguments, or remove the signature from @cuda.jit."
        )
    return tuple(chosen.args)
