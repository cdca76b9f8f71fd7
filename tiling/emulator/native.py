"""Compiling the scheduler and observers, and the raw operations that they need."""

import ctypes
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable

WORD = ir.IntType(64)

_OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False}

inlined = register_jitable(forceinline=True, **_OPTIONS)
out_of_line = register_jitable(**_OPTIONS)


class entry_point:
    """A function of 64-bit words, compiled on first use and cached on disk."""

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        self._arity = len(inspect.signature(function).parameters)

    @functools.cached_property
    def _compiled(self) -> Any:
        words = (types.int64,) * self._arity
        compiled = CFunc(self._function, (words, types.int64), {}, dict(_OPTIONS))
        folder = Path(inspect.getfile(self._function)).parent
        try:
            compiled.enable_caching()
            # Numba watches one file only, but constants and helpers come from others.
            compiled._cache._cache_file._source_stamp = _digest_of_sources(folder)
            compiled.compile()
        except (OSError, RuntimeError):  # nowhere to keep a cache
            compiled = CFunc(self._function, (words, types.int64), {}, dict(_OPTIONS))
            compiled.compile()
        return compiled

    @property
    def address(self) -> int:
        return int(self._compiled.address)

    def __call__(self, *words: int) -> int:
        """Call it with the GIL released."""
        prototype = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + self._arity))
        return int(prototype(self.address)(*words))


@functools.cache
def _digest_of_sources(folder: Path) -> bytes:
    """Of all that a compiled function in `folder` may take constants and helpers from."""
    emulator = Path(__file__).parent
    paths = {*folder.glob("*.py"), *emulator.glob("*.py"), emulator.with_name("limits.py")}
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


@intrinsic
def call(typingctx: Any, address: Any, *arguments: Any) -> Any:
    """Call the native function at `address`. Arguments and result are 64-bit words."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [
            context.cast(builder, value, kind, types.int64)
            for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), arguments, strict=True)
        ]
        function = ir.FunctionType(WORD, [WORD] * len(words))
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), words)

    return types.int64(types.int64, types.StarArgTuple(arguments)), generate


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def pointer(typingctx: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return pointer


words_at = _pointer_to(types.int64)
bytes_at = _pointer_to(types.uint8)


@intrinsic
def address_of(typingctx: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], WORD)

    return types.int64(pointer), generate


@intrinsic
def fill(typingctx: Any, address: Any, byte: Any, count: Any) -> Any:
    """Set `count` bytes at `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = builder.inttoptr(values[0], cgutils.voidptr_t)
        cgutils.memset(builder, target, values[2], values[1])
        return context.get_dummy_value()

    return types.none(types.int64, types.uint8, types.int64), generate


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(typingctx: Any, words: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            cell = builder.gep(values[0], [values[1]])
            return builder.atomic_rmw(operation, cell, values[2], "seq_cst")

        return types.int64(words, types.int64, types.int64), generate

    return update


fetch_add = _atomic("add")
fetch_min = _atomic("min")
