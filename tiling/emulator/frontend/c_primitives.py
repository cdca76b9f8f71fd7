"""What translated C calls, where Numba's own arithmetic and arrays do not mean what C's do."""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from tiling.emulator.flow import REQUESTING
from tiling.emulator.frontend.builtin import Builtin, Generate, Reference
from tiling.emulator.frontend.builtins.memory import array_at
from tiling.emulator.frontend.lowering import post_print
from tiling.emulator.frontend.native import WORD
from tiling.emulator.hooks import NOBODY

_INTEGERS = sorted(types.integer_domain, key=str)
_FATAL = ("misaligned-access", "failed-assertion")  # a GPU ends the launch over these


def _primitive(name: str, typer: Any, generate: Generate, does: str = "call") -> Reference:
    builtin = Builtin(name, typer, generate)
    builtin.does = does
    return Reference(builtin)


def _of_word(*given: Any) -> Any:
    return types.int64(*[types.int64] * len(given))


def _wrapped(builder: Any, word: Any, kind: Any) -> Any:
    narrow = builder.trunc(word, ir.IntType(kind.bitwidth))
    return (builder.sext if kind.signed else builder.zext)(narrow, WORD)


def _wrap(kind: Any, is_checked: bool = False, wraps: bool = True) -> Reference:
    def generate(lowering: Any, sig: Any, args: Any) -> Any:
        wrapped = _wrapped(lowering.builder, args[0], kind)
        if is_checked and lowering.observer.errs:
            lowering.require(
                lowering.builder.icmp_signed("==", wrapped, args[0]), "signed-overflow"
            )
            return wrapped
        return wrapped if wraps else args[0]

    return _primitive(f"as {kind}", _of_word, generate, "convert")


def _division(kind: Any, is_remainder: bool) -> Reference:
    """It rounds towards zero. What would trap on a CPU gives all ones, as on a GPU."""

    def generate(lowering: Any, sig: Any, args: Any) -> Any:
        builder, narrow = lowering.builder, ir.IntType(kind.bitwidth)
        left, right = (builder.trunc(each, narrow) for each in args)
        is_zero = builder.icmp_signed("==", right, narrow(0))
        lowering.require(builder.not_(is_zero), "division-by-zero")
        negates = builder.icmp_signed("==", right, narrow(-1)) if kind.signed else cgutils.false_bit
        safe = builder.select(builder.or_(is_zero, negates), narrow(1), right)
        divide = getattr(
            builder, f"{'s' if kind.signed else 'u'}{'rem' if is_remainder else 'div'}"
        )
        result = divide(builder.select(negates, builder.neg(left), left), safe)
        return _wrapped(builder, builder.select(is_zero, narrow(-1), result), kind)

    return _primitive(
        (operator.mod if is_remainder else operator.floordiv).__name__, _of_word, generate
    )


def _struct(lowering: Any, kind: Any, value: Any = None) -> Any:
    return lowering.context.make_array(kind)(lowering.context, lowering.builder, value)


def _type_view(array: Any, cell: Any = None) -> Any:
    flat = array.copy(dtype=cell.dtype if cell else array.dtype, ndim=1, layout="C")
    return flat(*filter(None, (array, cell)))


def _view(lowering: Any, sig: Any, args: Any) -> Any:
    """The same bytes, along one axis. Unlike `reshape`, this is no call and cannot fail."""
    builder, source = lowering.builder, _struct(lowering, sig.args[0], args[0])
    old, new = (as_dtype(each.dtype).itemsize for each in (sig.args[0], sig.return_type))
    length = (
        builder.udiv(builder.mul(source.nitems, WORD(old)), WORD(new))
        if old != new
        else source.nitems
    )
    return array_at(lowering, sig.return_type, source.data, [length])


def _null(lowering: Any, sig: Any, args: Any) -> Any:
    return array_at(lowering, sig.return_type, cgutils.voidptr_t(None), [WORD(0)])


def _address(lowering: Any, sig: Any, args: Any) -> Any:
    builder, size = lowering.builder, WORD(as_dtype(sig.args[0].dtype).itemsize)
    start = builder.ptrtoint(_struct(lowering, sig.args[0], args[0]).data, WORD)
    return builder.add(start, builder.mul(args[1], size))


def _require(lowering: Any, sig: Any, args: Any) -> None:
    mistake, subject = (each.literal_value for each in sig.args[1:])
    lowering.require(args[0], mistake, subject, is_fatal=mistake in _FATAL)


def _require_aligned(lowering: Any, sig: Any, args: Any) -> None:
    builder, boundary = lowering.builder, sig.args[2].literal_value
    # A NumPy argument starts anywhere, but its copy on a GPU, or in a check, starts on a boundary.
    distance = builder.mul(args[1], WORD(as_dtype(sig.args[0].dtype).itemsize))
    address = distance if lowering.observer == NOBODY else _address(lowering, sig, args)
    fits = cgutils.is_null(builder, builder.and_(address, WORD(boundary - 1)))
    lowering.require(fits, "misaligned-access", str(boundary), is_fatal=True)


def _printf(lowering: Any, sig: Any, args: Any) -> None:
    post_print(lowering, sig.args[0].literal_value, list(zip(sig.args[1:], args[1:], strict=True)))


def _with_literals(*first: Any) -> Any:
    """The typer of a function whose last argument must be a constant."""

    def typer(*given: Any) -> Any:
        is_known = isinstance(given[-1], types.Literal)
        return (
            types.none(*(a or b for a, b in zip(first, given, strict=True))) if is_known else None
        )

    return typer


NAMES: dict[str, Any] = {
    **{"cuda": cuda, "math": math, "range": range, "min": min, "max": max, "abs": abs},
    **{str(kind): kind for kind in (*_INTEGERS, types.float32, types.float64)},
    "bool_": types.boolean,
    **{f"as_{kind}": _wrap(kind) for kind in _INTEGERS},
    "checked_int32": _wrap(types.int32, is_checked=True),
    "unwrapped_int32": _wrap(types.int32, is_checked=True, wraps=False),
    **{f"divide_{kind}": _division(kind, is_remainder=False) for kind in _INTEGERS},
    **{f"remainder_{kind}": _division(kind, is_remainder=True) for kind in _INTEGERS},
    "flat": _primitive("flat", lambda *given: _type_view(*given), _view),
    "view": _primitive("view", lambda *given: _type_view(*given), _view),
    "requesting": _primitive(
        REQUESTING, lambda array, width: array(array, width), lambda _, sig, args: args[0]
    ),
    "null": _primitive("null", lambda cell: cell.dtype[::1](cell), _null),
    "address": _primitive("address", lambda array, at: types.int64(array, types.int64), _address),
    "require": _primitive("require", _with_literals(types.boolean, None, None), _require),
    "require_aligned": _primitive(
        "require", _with_literals(None, types.int64, None), _require_aligned
    ),
    "printf": _primitive(
        "printf",
        lambda *given: types.none(*given) if isinstance(given[0], types.Literal) else None,
        _printf,
    ),
}
