"""`tiling.from_c`, and the kernel that it gives."""

import ast
import os
import re
import warnings
import zlib
from collections.abc import Mapping
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np

from tiling.cuda_c import findings
from tiling.cuda_c.c_types import VOID, Pointer, Scalar, Struct, Type, parts, unit
from tiling.cuda_c.gpu import OnGpu
from tiling.cuda_c.lvalues import c_name
from tiling.cuda_c.repairs import CDraft
from tiling.cuda_c.translation import Function, Request, Translation, translate
from tiling.device import emulated
from tiling.device.backends import choose_backend
from tiling.device.emulated.arrays import DeviceNDArray
from tiling.device.emulated.kernel import Kernel, Launchable
from tiling.device.emulated.streams import Stream
from tiling.device.launching import run
from tiling.emulator.frontend import c_primitives
from tiling.emulator.frontend.refusals import as_typing_error
from tiling.emulator.frontend.signatures import ArrayUse
from tiling.emulator.program import may_write
from tiling.errors import CompileError, LaunchError, not_modelled
from tiling.io.files import decode
from tiling.launches import Launch, leaves
from tiling.source import C_LIBRARY, keep_source


def from_c(
    source: str | os.PathLike[str],
    name: str | None = None,
    defines: Mapping[str, Any] | None = None,
    *,
    constants: Mapping[str, Any] | None = None,
) -> "CKernel":
    """The `__global__` function `name` of some CUDA C, which is given as text or as a path.

    `name` may carry template arguments, as in "sgemm<64, 8>". `defines` sets macros, constants and
    template parameters by name, and `constants` gives `__constant__` variables their values.
    """
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"The source must be text or a path, not a {type(source).__name__}.")
    if isinstance(source, str) and re.search(r"[\n{;]|__global__", source):
        kernel = CKernel(label_of(source), source, name, defines or {}, constants or {})
    else:
        kernel = from_file(source, name, defines, constants)
    kernel.py_func  # noqa: B018  so that its errors come now
    return kernel


def from_file(
    path: str | os.PathLike[str], name: str | None, defines: Any = None, constants: Any = None
) -> "CKernel":
    """It is translated when it is first used, so a template can still be given its arguments."""
    file = Path(path).expanduser().absolute()
    return CKernel(str(file), decode(file.read_bytes()), name, defines or {}, constants or {})


def label_of(text: str) -> str:
    """In place of a file's name."""
    return f"cuda-{zlib.crc32(text.encode(errors='replace')):08x}.cu"


class CKernel(Launchable):
    """Other parts ask `source.is_c`, and then use the methods that come last."""

    __language__ = "C"

    def __init__(
        self,
        file: str,
        text: str,
        name: str | None,
        defines: Mapping[str, Any],
        constants: Mapping[str, Any],
        **extra: Any,
    ) -> None:
        for each in defines:
            if not str(each).isidentifier():
                raise ValueError(f"defines has {each!r}, which cannot be the name of a macro.")
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        spelt = {n: str(v).lower() if isinstance(v, bool) else str(v) for n, v in defines.items()}
        self.request = Request(file, text, name, tuple(spelt.items()))
        self._constants, self._extra = dict(constants), extra

    def with_values(self, **values: Any) -> "CKernel":
        """Another kernel, with these macros, template parameters or `__constant__` arrays."""
        file, text, name, defines = self.request
        is_symbol = {
            n: bool(np.ndim(v)) or bool(re.search(rf"__constant__[^;=]*\b{n}\b(?!\])", text))
            for n, v in values.items()
        }
        constants = self._constants | {n: v for n, v in values.items() if is_symbol[n]}
        macros = dict(defines) | {n: v for n, v in values.items() if not is_symbol[n]}
        return CKernel(file, text, name, macros, constants)

    def with_text(self, text: str, **extra: Any) -> "CKernel":
        file, _, name, defines = self.request
        return CKernel(file, text, name, dict(defines), self._constants, is_draft=True, **extra)

    def __repr__(self) -> str:
        return f"<CUDA C kernel {self.request.name or self.translation.name}>"

    def __call__(self, *args: Any) -> None:
        raise LaunchError(f"Launch it as {self.py_func.__name__}[grid, block](arguments).")

    @cached_property
    def translation(self) -> Translation:
        if "is_draft" not in self._extra:
            keep_source(self.request.file, self.request.text)
        try:
            translation = translate(self.request)
        except CompileError as error:
            raise as_typing_error(error.reason, error.place) from None
        for name, text in () if "is_draft" in self._extra else translation.files.items():
            keep_source(name, text)
        return translation

    @cached_property
    def targetoptions(self) -> dict[str, Any]:  # type: ignore[override]
        return {"launch_bounds": self.translation.launch_bounds}

    @cached_property
    def symbols(self) -> dict[str, np.ndarray]:
        """The first values of the variables outside functions, by their names in the Python."""
        values = {}
        for name, symbol in self.translation.symbols.items():
            values[name] = cells = np.zeros(symbol.shape, symbol.dtype.rstrip("_"))
            _function(symbol.start, dict(_ON_THE_HOST))(cells)
            if symbol.name in self._constants:
                given = np.asarray(self._constants[symbol.name])
                if given.dtype.names:
                    given = np.ascontiguousarray(given).view(cells.dtype)
                if given.size > cells.size:
                    raise ValueError(f"{symbol.name} holds {cells.size} numbers, not {given.size}.")
                cells.ravel()[: given.size] = given.ravel()
            elif symbol.is_constant and not symbol.start.lines:
                advice = f"Give from_c constants={{'{symbol.name}': values}}."
                warnings.warn(f"{symbol.name} is all zeros. {advice}", stacklevel=2)
        if unknown := self._constants.keys() - map(c_name, values):
            raise ValueError(f"{self.translation.name} uses no constant called {min(unknown)}.")
        return values

    @cached_property
    def py_func(self) -> FunctionType:
        known = {f"%{name}": value for name, value in (c_primitives.NAMES | self._extra).items()}
        known["__language__"] = "C"
        for name, cells in self.symbols.items():
            is_constant = self.translation.symbols[name].is_constant
            known[_identifier(name)] = cells if is_constant else emulated.to_device(cells)
        for name, function in self.translation.functions.items():
            known[f"%{name}"] = Kernel(_function(function, known), (), {"device": True})
        kernel: FunctionType = known["%function0"].py_func
        return kernel

    def call(self, args: Any, griddim: Any, blockdim: Any, stream: Any, sharedmem: int) -> None:
        is_emulated = any(
            isinstance(each, DeviceNDArray | Stream) for each in (*leaves(args), stream)
        )
        run(
            Launch(self, griddim, blockdim, args, sharedmem),
            choose_backend("emulator" if is_emulated else "auto"),
            stream,
        )

    def argument_types(self, args: Any = None) -> tuple[Any, ...]:
        """Numba's, for the emulator. Raises TypeError for an argument that does not fit."""
        parameters = self.translation.parameters
        given = [None] * len(parameters) if args is None else args
        return tuple(
            _numba_type(own, name, arg, args is None)
            for (name, own), arg in zip(parameters.items(), given, strict=True)
        )

    @cached_property
    def array_uses(self) -> dict[str, ArrayUse]:
        kinds, named = self.argument_types(), enumerate(self.translation.parameters.items())
        return {
            name: ArrayUse(0, may_write(self.py_func, kinds, n))
            for n, (name, own) in named
            if isinstance(own, Pointer)
        }

    @cached_property
    def on_gpu(self) -> OnGpu:
        return OnGpu(self)

    reworded = findings.reworded

    def draft(self) -> CDraft:
        return CDraft(self)


def _numba_type(own: Type, name: str, arg: Any, is_unchecked: bool) -> Any:
    if isinstance(own, Pointer):
        cell = unit(own.target)
        kind = numba.from_dtype(np.dtype(cell.name.rstrip("_")))[::1]
        return kind if is_unchecked else kind.copy(readonly=not _require_array(own, name, arg))
    if not isinstance(own, Scalar):
        members = parts(own)
        items = [None] * len(members) if is_unchecked else arg
        if not isinstance(items, tuple | list) or len(items) != len(members):
            raise TypeError(
                f"`{name}` is a struct. Pass a tuple: ({', '.join(each.name for each in members)})."
            )
        return numba.types.BaseTuple.from_types(
            [
                _numba_type(each.type, f"{name}.{each.name}", item, is_unchecked)
                for each, item in zip(members, items, strict=True)
            ]
        )
    dtype = np.dtype(own.name.rstrip("_"))
    if not is_unchecked:
        if not issubclass(type(arg), Real if dtype.kind == "f" else Integral | np.bool_):
            raise TypeError(
                f"`{name}` is a number of the type {dtype}, but is given a {type(arg).__name__}. "
                "Check the order of the arguments."
            )
        if own.is_integer and not np.iinfo(dtype).min <= int(arg) <= np.iinfo(dtype).max:
            raise TypeError(
                f"`{name}` has the type {dtype}, which cannot hold {arg}. Declare it wider."
            )
    return numba.from_dtype(dtype)


def _require_array(own: Pointer, name: str, arg: Any) -> bool:
    """Gives whether it can be written."""
    wanted = np.dtype(unit(own.target).name.rstrip("_"))
    what = f"`{name}` is a {own.spelling.replace('__restrict', '')}"
    if not isinstance(arg, np.ndarray):
        raise TypeError(f"{what}, but is given a {type(arg).__name__}. Pass an array of {wanted}.")
    is_record = (
        isinstance(own.target, Struct) and arg.dtype.names and arg.itemsize == own.target.size
    )
    is_bytes = own.target == VOID or (
        "char" in own.spelling
        and "signed" not in own.spelling
        and arg.dtype.kind in "iuS"
        and arg.itemsize == 1
    )
    if arg.dtype != wanted and not is_record and not is_bytes:
        raise TypeError(
            f"{what}, but is given an array of {arg.dtype}. Convert it with .astype(np.{wanted})."
        )
    if not arg.flags.forc:
        raise TypeError(f"{what}, but its array has gaps. Copy it with np.ascontiguousarray().")
    return bool(arg.flags.writeable)


def _identifier(name: str) -> str:
    """The C's own names are kept. Numba shows no other, nor what follows a dot."""
    return name[2:].replace("__again", ".again") if name.startswith("c_") else f"%{name}"


def _function(function: Function, known: dict[str, Any]) -> FunctionType:
    """Python's own compiler makes it, from a tree whose lines are those of the C."""
    place = function.place
    lines = function.lines or [("return", function.last_line)]
    text = "\n    ".join(
        [f"def function({', '.join(function.parameters)}):", *(text for text, _ in lines)]
    )
    numbers = [0, place.line, *(number for _, number in lines)]
    try:
        compile(text, place.file, "exec")
    except (SyntaxError, RecursionError, MemoryError):
        raise not_modelled("loops or expressions that are nested so deeply", place) from None
    tree: Any = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt | ast.expr | ast.arg | ast.keyword):
            node.lineno = node.end_lineno = numbers[node.lineno]
            node.col_offset = node.end_col_offset = 0
        for label in {"id", "arg"} & vars(node).keys():
            setattr(node, label, _identifier(getattr(node, label)))
    tree.body[0].name = place.function
    made: dict[str, Any] = {}
    exec(compile(tree, place.file, "exec"), known, made)
    result: Any = made[place.function]
    result.__module__ = C_LIBRARY if function.is_cudas else "cuda_c"
    result.last_line = function.last_line
    return result


_ON_THE_HOST = {
    f"%{name}": value
    for name, value in {
        **c_primitives.NAMES,
        **{str(kind): getattr(np, str(kind)) for kind in numba.types.number_domain},
        **{name: int for name in c_primitives.NAMES if name.startswith("as_")},
        **{
            "uint64": int,
            "flat": np.ravel,
            "require_aligned": lambda *_: None,
            "require": lambda *_: None,
        },
        "view": lambda cells, kind: cells.ravel().view(kind),
    }.items()
}
