"""The functions of `cuda.libdevice` that the C library has too, or that follow from those."""

import math
from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core.typing.templates import signature

from tiling.emulator.frontend.builtin import Builtin, Generate, one_of
from tiling.emulator.frontend.builtins.maths import ELEMENTARY, from_libm, from_llvm, modf

_UNARY = (*ELEMENTARY, "cbrt", "tgamma", "logb", "rint", "nearbyint", "round")
_BINARY = ("atan2", "hypot", "fmod", "remainder", "pow", "fdim")
# A GPU has quicker and rougher float32 forms of these. Here they are as exact as the others.
_FAST = ("sin", "cos", "tan", "sincos", "exp", "exp10", "log", "log2", "log10", "pow")


def _rsqrt(lowering: Any, sig: Any, args: Any) -> Any:
    return lowering.builder.fdiv(args[0].type(1), from_llvm("sqrt")(lowering, sig, args))


def _exp10(lowering: Any, sig: Any, args: Any) -> Any:
    (kind,), (value,) = sig.args, args
    return from_libm("pow")(lowering, kind(kind, kind), [value.type(10), value])


def _sincos(lowering: Any, sig: Any, args: Any) -> Any:
    (kind,) = sig.args
    both = [from_libm(name)(lowering, kind(kind), args) for name in ("sin", "cos")]
    return lowering.context.make_tuple(lowering.builder, sig.return_type, both)


def _saturate(lowering: Any, sig: Any, args: Any) -> Any:
    (kind,), (value,) = sig.args, args
    value = from_llvm("maxnum")(lowering, kind(kind, kind), [value, value.type(0)])  # NaN gives 0
    return from_llvm("minnum")(lowering, kind(kind, kind), [value, value.type(1)])


def _same_bits(lowering: Any, sig: Any, args: Any) -> Any:
    return lowering.builder.bitcast(args[0], lowering.context.get_value_type(sig.return_type))


def _from_numba(function: Any) -> Generate:
    def generate(lowering: Any, sig: Any, args: Any) -> Any:
        return lowering.context.get_function(function, sig)(lowering.builder, args)

    return generate


def _for_precision(real: Any) -> dict[str, tuple[Any, Generate]]:
    """By the name of the float64 form."""
    unary, binary, pair = real(real), real(real, real), signature(types.UniTuple(real, 2), real)
    return {
        **{name: (unary, from_libm(name)) for name in _UNARY},
        **{name: (unary, from_llvm(name)) for name in ("sqrt", "fabs", "floor", "ceil", "trunc")},
        **{name: (binary, from_libm(name)) for name in _BINARY},
        "copysign": (binary, from_llvm("copysign")),
        "fmin": (binary, from_llvm("minnum")),
        "fmax": (binary, from_llvm("maxnum")),
        "nextafter": (binary, from_libm("nextafter", widens=False)),
        "fma": (real(real, real, real), from_llvm("fma")),
        "rsqrt": (unary, _rsqrt),
        "exp10": (unary, _exp10),
        "sincos": (pair, _sincos),
        "modf": (pair, modf),
        "frexp": (signature(types.Tuple([real, types.int32]), real), _from_numba(math.frexp)),
        "ldexp": (real(real, types.int32), _from_numba(math.ldexp)),
    }


def _entries() -> Iterator[tuple[str, tuple[Any, Generate]]]:
    single, double = types.float32, types.float64
    yield from _for_precision(double).items()
    for name, entry in _for_precision(single).items():
        yield f"{name}f", entry
        if name in _FAST:
            yield f"fast_{name}f", entry
    yield "saturatef", (single(single), _saturate)
    yield "float_as_int", (types.int32(single), _same_bits)
    yield "int_as_float", (single(types.int32), _same_bits)
    yield "double_as_longlong", (types.int64(double), _same_bits)
    yield "longlong_as_double", (double(types.int64), _same_bits)


FUNCTIONS = [
    Builtin(f"libdevice.{name}", one_of(sig), generate) for name, (sig, generate) in _entries()
]
