"""CUDA's vector types, such as `cuda.float32x4`: up to four numbers named x, y, z and w."""

from collections import namedtuple
from typing import Any

from numba import types
from numba.core.typing.templates import signature

from tiling.emulator.frontend.builtin import Builtin
from tiling.emulator.frontend.builtins.maths import FLOATS

_ELEMENTS = (*sorted(types.integer_domain, key=str), *FLOATS)
VECTORS = [
    types.NamedUniTuple(element, count, namedtuple(f"{element}x{count}", list("xyzw"[:count])))
    for element in _ELEMENTS
    for count in range(1, 5)
]


def _constructor(vector: Any) -> Builtin:
    """It takes numbers and shorter vectors of its own kind, in any mix."""

    def count_in(kind: Any) -> int:
        if isinstance(kind, types.Integer | types.Float | types.Boolean):
            return 1
        return len(kind) if kind in VECTORS and kind.dtype == vector.dtype else 0

    def typer(*parts: Any) -> Any:
        counts = list(map(count_in, parts))
        return signature(vector, *parts) if all(counts) and sum(counts) == len(vector) else None

    def generate(lowering: Any, sig: Any, args: Any) -> Any:
        context, builder, numbers = lowering.context, lowering.builder, []
        for kind, value in zip(sig.args, args, strict=True):
            if kind in VECTORS:
                numbers += [builder.extract_value(value, n) for n in range(len(kind))]
            else:
                numbers.append(context.cast(builder, value, kind, vector.dtype))
        return context.make_tuple(builder, vector, numbers)

    return Builtin(f"cuda.{vector.instance_class.__name__}", typer, generate)


FUNCTIONS = list(map(_constructor, VECTORS))
