"""Compiling for this CPU: the scheduler, hooks, and the raw operations that they need."""

import ctypes
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from llvmlite import binding, ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable, typeof_impl

from tiling.emulator.records import RecordType

WORD = ir.IntType(64)

_OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False}

compiler_lock = global_compiler_lock
inlined = register_jitable(forceinline=True, **_OPTIONS)
out_of_line = register_jitable(**_OPTIONS)


def target_machine() -> Any:
    """This CPU, as Numba describes it."""
    options = {"opt": 2}
    cpu_target.target_context.codegen()._customize_tm_options(options)
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(**options)


def gang_width(block_width: int) -> int:
    return 16 if block_width > 8 else 8


class entry_point:
    """A function of records and ints, compiled on first use and cached on disk."""

    instances: ClassVar[list["entry_point"]] = []

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.instances.append(self)

    @functools.cached_property
    def _compiled(self) -> Any:
        *parameters, result = map(_numba_type, inspect.get_annotations(self._function).values())
        compiled = CFunc(self._function, (tuple(parameters), result), {}, dict(_OPTIONS))
        folder = Path(inspect.getfile(self._function)).parent
        try:
            compiled.enable_caching()
            # Numba watches one file only, but constants and helpers come from others.
            compiled._cache._cache_file._source_stamp = _digest_of_sources(folder)
            compiled.compile()
        except (OSError, RuntimeError):  # nowhere to keep a cache
            compiled = CFunc(self._function, (tuple(parameters), result), {}, dict(_OPTIONS))
            compiled.compile()
        return compiled

    @property
    def address(self) -> int:
        return int(self._compiled.address)

    def __call__(self, *words: int) -> int:
        """Call it with the GIL released."""
        prototype = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + len(words)))
        return int(prototype(self.address)(*words))


@functools.cache
def _digest_of_sources(folder: Path) -> bytes:
    """Of all that a compiled function in `folder` may take constants and helpers from."""
    emulator = Path(__file__).parents[1]
    paths = {Path(__file__), emulator.with_name("launches.py")}
    paths.update(*(each.glob("*.py") for each in (folder, emulator, emulator / "runtime")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


@functools.cache
def _numba_type(annotation: Any) -> Any:
    if not isinstance(annotation, RecordType):
        return {int: types.int64, None: types.none}[annotation]
    return from_dtype(np.dtype([(name, np.int64) for name in annotation.names], align=True))


@typeof_impl.register(RecordType)
def _type_of_record_class(record: RecordType, context: Any) -> Any:
    return types.DType(_numba_type(record))


@intrinsic
def at(typingctx: Any, record: Any, address: Any, *number: Any) -> Any:
    """`at(Mailbox, address)` is the record there, and `at(Mailbox, address, n)` the n-th."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[1], context.get_value_type(record.dtype))
        return builder.gep(pointer, cgutils.unpack_tuple(builder, values[2])) if number else pointer

    return record.dtype(record, types.int64, types.StarArgTuple(number)), generate


@intrinsic
def call(typingctx: Any, address: Any, *arguments: Any) -> Any:
    """Call the entry point at `address`, with records and ints."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [
            builder.ptrtoint(value, WORD)
            if isinstance(kind, types.Record)
            else context.cast(builder, value, kind, types.int64)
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
def words_after(typingctx: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.gep(values[0], [WORD(1)]), WORD.as_pointer())

    return types.CPointer(types.int64)(record), generate


@intrinsic
def fill(typingctx: Any, address: Any, byte: Any, count: Any) -> Any:
    """Set `count` bytes at `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = builder.inttoptr(values[0], cgutils.voidptr_t)
        cgutils.memset(builder, target, values[2], values[1])
        return context.get_dummy_value()

    return types.none(types.int64, types.uint8, types.int64), generate


@intrinsic
def copy(typingctx: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ends = (builder.inttoptr(each, cgutils.voidptr_t) for each in values[:2])
        cgutils.raw_memcpy(builder, *ends, values[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


def _atomic(operation: str, kind: Any = WORD) -> Any:
    @intrinsic
    def update(typingctx: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            cell, value = builder.inttoptr(values[0], kind.as_pointer()), values[1]
            old = builder.atomic_rmw(operation, cell, builder.trunc(value, kind), "seq_cst")
            return builder.zext(old, WORD)

        return types.int64(types.int64, types.int64), generate

    return update


fetch_add = _atomic("add")
fetch_min = _atomic("min")
exchange_byte = _atomic("xchg", ir.IntType(8))
