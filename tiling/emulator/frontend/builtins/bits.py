"""CUDA's small intrinsics: bit counting, `fma`, `cbrt` and `selp`."""

from typing import Any

from numba import types
from numba.core import cgutils

from tiling.emulator.frontend.builtin import Builtin, one_of
from tiling.emulator.frontend.builtins.maths import FLOATS, from_libm, from_llvm
from tiling.emulator.frontend.thread import INT32

_INTEGERS = sorted(types.integer_domain, key=str)


def _leading_zeros(lowering: Any, sig: Any, args: Any) -> Any:
    return lowering.builder.ctlz(args[0], cgutils.false_bit)


def _first_set(lowering: Any, sig: Any, args: Any) -> Any:
    builder, value = lowering.builder, args[0]
    zeros = builder.cttz(value, cgutils.false_bit)
    zeros = lowering.context.cast(builder, zeros, sig.args[0], types.uint32)
    return builder.select(cgutils.is_null(builder, value), INT32(0), builder.add(zeros, INT32(1)))


def _select(lowering: Any, sig: Any, args: Any) -> Any:
    return lowering.builder.select(*args)


def _type_select(test: Any, a: Any, b: Any) -> Any:
    a, b = types.unliteral(a), types.unliteral(b)
    return a(types.boolean, a, a) if a == b and isinstance(a, types.Integer | types.Float) else None


FUNCTIONS = [
    Builtin("cuda.popc", one_of(*(t(t) for t in _INTEGERS)), from_llvm("ctpop")),
    Builtin("cuda.clz", one_of(*(t(t) for t in _INTEGERS)), _leading_zeros),
    Builtin("cuda.ffs", one_of(*(types.uint32(t) for t in _INTEGERS)), _first_set),
    Builtin(
        "cuda.brev", one_of(*(t(t) for t in (types.uint32, types.uint64))), from_llvm("bitreverse")
    ),
    Builtin("cuda.fma", one_of(*(t(t, t, t) for t in FLOATS)), from_llvm("fma")),
    Builtin("cuda.cbrt", one_of(*(t(t) for t in FLOATS)), from_libm("cbrt")),
    Builtin("cuda.selp", _type_select, _select),
]
