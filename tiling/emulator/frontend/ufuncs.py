"""`np.sin(x, out)` on whole arrays. Numba's loop trusts the shapes, so they are checked first."""

from typing import TYPE_CHECKING, Any

from numba import types
from numba.core import cgutils

from tiling.emulator import protocol as p
from tiling.emulator.frontend.refusals import not_modelled
from tiling.emulator.frontend.subscripts import check_subscript
from tiling.emulator.frontend.thread import WORD

if TYPE_CHECKING:
    from tiling.emulator.frontend.lowering import ThreadLowering


def check_broadcast(lowering: "ThreadLowering", call: Any) -> None:
    """Check the last cell that the loop over the output will read from each input."""
    if lowering.mode is not p.Mode.FAST:
        raise not_modelled("ufuncs on whole arrays in a checked launch", lowering.place)
    context, builder = lowering.context, lowering.builder

    def described(var: Any) -> tuple[Any, Any, list[Any]]:
        kind, value = lowering.typeof(var.name), lowering.loadvar(var.name)
        shape = context.make_array(kind)(context, builder, value).shape
        return kind, value, cgutils.unpack_tuple(builder, shape, kind.ndim)

    *inputs, out = (var for var in call.args if isinstance(lowering.typeof(var.name), types.Array))
    _, _, out_shape = described(out)
    has_cells = cgutils.true_bit
    for extent in out_shape:
        has_cells = builder.and_(has_cells, cgutils.is_not_null(builder, extent))
    with builder.if_then(has_cells):
        for var in inputs:
            kind, value, shape = described(var)
            if kind.ndim > len(out_shape):
                raise not_modelled("a ufunc whose output has fewer axes", lowering.place)
            last = [
                builder.select(
                    builder.icmp_signed("==", own, WORD(1)), WORD(0), builder.sub(wanted, WORD(1))
                )
                for own, wanted in zip(shape, out_shape[len(out_shape) - kind.ndim :], strict=True)
            ]
            index_type = types.BaseTuple.from_types([types.intp] * kind.ndim)
            index = context.make_tuple(builder, index_type, last)
            check_subscript(lowering, var, kind, value, None, index_type, index)
