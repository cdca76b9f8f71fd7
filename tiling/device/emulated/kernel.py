"""`cuda.jit` on the emulated device."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import sigutils
from numba.core.typing.templates import signature

from tiling.device.emulated.execution import run_as_numba_does
from tiling.emulator.program import compile_kernel
from tiling.errors import LaunchError, NotModelledError

_OPTIONS = {
    *("device", "inline", "forceinline", "link", "debug", "opt", "lineinfo", "cache", "lto"),
    *("launch_bounds", "fastmath", "max_registers", "extensions", "boundscheck", "abi", "abi_info"),
}
_FORALL_BLOCK = 256


class Launchable:
    """The launch syntax, for anything with a `py_func`."""

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise LaunchError("Launch a kernel as kernel[grid, block](arguments).")
        return self.configure(*configuration)

    def configure(
        self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        return lambda *args: run_as_numba_does(self, griddim, blockdim, sharedmem, args)

    def forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        if ntasks < 0:
            raise ValueError(f"Can't create ForAll with negative task count: {ntasks}")
        if ntasks == 0:
            return lambda *args: None
        block = tpb or _FORALL_BLOCK
        return self.configure(-(-ntasks // block), block, stream, sharedmem)


class Kernel(Launchable):
    """A kernel or device function, with the attributes of Numba's dispatcher."""

    def __init__(self, py_func: Any, signatures: Sequence[Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, py_func)
        self.py_func, self.targetoptions = py_func, options
        self.nopython_signatures = list(signatures)
        self._can_compile = not signatures
        if options.get("device"):
            return
        for declared in signatures:
            if declared.return_type not in (None, types.none):
                raise TypeError("CUDA kernel must have void return type.")
            compile_kernel(self, declared.args)

    def __repr__(self) -> str:
        return f"<emulated kernel {self.py_func.__name__}>"

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        name = self.py_func.__name__
        if self.targetoptions.get("device"):
            raise TypeError(
                f"{name} is a device function. Call it from a kernel, or call {name}.py_func."
            )
        raise LaunchError(
            f"Kernel launch configuration was not specified. Write {name}[grid, block](...)."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("inspect_", "get_")):
            raise NotModelledError(f"{name}() reports on GPU code, and the emulator makes none.")
        raise AttributeError(f"An emulated kernel has no attribute {name!r}.")


def jit(func_or_sig: Any = None, device: bool = False, **options: Any) -> Any:
    """Options that only tune GPU code are accepted, and change nothing here."""
    if unknown := sorted(options.keys() - _OPTIONS):
        raise TypeError(
            f"cuda.jit has no option {unknown[0]!r}. It takes {', '.join(sorted(_OPTIONS))}."
        )
    if options.get("link") or options.get("extensions"):
        raise NotModelledError(
            "The emulator does not model link= and extensions=. They need a GPU."
        )
    options["device"] = device
    if inspect.isfunction(func_or_sig):
        return Kernel(func_or_sig, (), options)
    given = func_or_sig if isinstance(func_or_sig, list) else [func_or_sig]
    signatures = [_parse(each) for each in given if each is not None]
    return lambda function: Kernel(function, signatures, options)


def _parse(declared: Any) -> Any:
    arguments, result = sigutils.normalize_signature(declared)
    return signature(result, *arguments)
