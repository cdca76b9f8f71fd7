"""Check every integer in a subscript against the extent of its axis."""

from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from numba import types
from numba.core import cgutils

from tiling.emulator import protocol as p
from tiling.emulator.frontend.thread import WORD
from tiling.emulator.frontend.variables import constant_parts, spelling
from tiling.emulator.sites import Action

if TYPE_CHECKING:
    from tiling.emulator.frontend.lowering import ThreadLowering


class Subscript(NamedTuple):
    """A subscript that is safe to apply: its integers are unsigned and in range."""

    array: Any
    kinds: list[Any]
    parts: list[Any]


def check_subscript(
    lowering: "ThreadLowering",
    array_var: Any,
    array_type: Any,
    array: Any,
    index_var: Any,
    index_type: Any,
    index: Any,
) -> Subscript:
    """Emit the check. A negative index wraps once, as on the GPU."""
    context, builder = lowering.context, lowering.builder
    view = context.make_array(array_type)(context, builder, array)
    extents = cgutils.unpack_tuple(builder, view.shape)
    is_tuple = isinstance(index_type, types.BaseTuple)
    kinds = list(index_type) if is_tuple else [index_type]
    parts = cgutils.unpack_tuple(builder, index, len(kinds)) if is_tuple else [index]
    constant = constant_parts(lowering.func_ir, index_var, len(kinds))

    given, outside, negative = {}, [], []
    for position, axis in _integer_axes(kinds, array_type.ndim).items():
        signed = kinds[position].signed
        value = given[axis] = context.cast(builder, parts[position], kinds[position], types.intp)
        if signed:
            wraps = builder.icmp_signed("<", value, WORD(0))
            value = builder.select(wraps, builder.add(value, extents[axis]), value)
            negative += [] if constant[position] else [wraps]
        outside.append(builder.icmp_unsigned(">=", value, extents[axis]))
        kinds[position], parts[position] = types.uintp, value
    if not given:
        return Subscript(array, kinds, parts)

    name = spelling(lowering.func_ir, array_var)
    site = lowering.site(Action.SUBSCRIPT, name, array_type.ndim, tuple(given))
    payload = [*given.values(), *extents]
    strays = reduce(builder.or_, outside)
    if lowering.mode is p.Mode.FAST:
        with builder.if_then(strays, likely=False):
            lowering.post_payload(payload)
            lowering.thread.abort(site)
        return Subscript(array, kinds, parts)

    scratch = builder.inttoptr(lowering.thread.launch_word(p.SCRATCH), view.data.type)
    is_news = builder.icmp_unsigned("!=", view.data, scratch)  # not a view from a stray index
    with builder.if_then(
        builder.and_(reduce(builder.or_, negative, strays), is_news), likely=False
    ):
        lowering.post_payload(payload)
        event = builder.select(strays, WORD(p.STRAY_INDEX), WORD(p.NEGATIVE_INDEX))
        lowering.thread.notify(event, site, builder.ptrtoint(view.data, WORD))
    return Subscript(
        _diverted(lowering, view, strays, scratch),
        kinds,
        [
            builder.select(strays, WORD(0), part) if kind == types.uintp else part
            for kind, part in zip(kinds, parts, strict=True)
        ],
    )


def _diverted(lowering: "ThreadLowering", view: Any, strays: Any, scratch: Any) -> Any:
    """The array, or if the index strays an empty one at the scratch address."""
    select = lowering.builder.select
    view.data = select(strays, scratch, view.data)
    extents = cgutils.unpack_tuple(lowering.builder, view.shape)
    view.shape = cgutils.pack_array(
        lowering.builder, [select(strays, WORD(0), extent) for extent in extents]
    )
    return view._getvalue()


def _integer_axes(kinds: list[Any], ndim: int) -> dict[int, int]:
    """The axis that each integer selects from, by its position in the subscript."""
    consuming = sum(isinstance(kind, types.Integer | types.SliceType) for kind in kinds)
    axes, axis = {}, 0
    for position, kind in enumerate(kinds):
        if isinstance(kind, types.Integer):
            axes[position] = axis
        if kind is types.ellipsis:
            axis += ndim - consuming
        elif kind is not types.none:
            axis += 1
    return axes
