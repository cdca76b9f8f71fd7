"""Check every integer in a subscript against the extent of its axis."""

from functools import reduce
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from tiling.emulator.frontend.emitter import Emitter
from tiling.emulator.frontend.native import WORD
from tiling.emulator.frontend.variables import constant_parts, spelling
from tiling.emulator.records import LaunchRecord
from tiling.emulator.sites import Action
from tiling.errors import not_modelled


class Subscript(NamedTuple):
    """A subscript that is safe to apply: its integers are unsigned and in range."""

    array: Any
    kinds: list[Any]
    parts: list[Any]


def check_subscript(
    lowering: Emitter,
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
    site = lowering.site(Action.SUBSCRIPT, name, axes=tuple(given), ndim=array_type.ndim)
    payload = [*given.values(), *extents]
    strays = reduce(builder.or_, outside)
    if not lowering.observer.bad_index:
        with builder.if_then(strays, likely=False):
            lowering.post_payload(payload)
            lowering.thread.abort(site)
        return Subscript(array, kinds, parts)

    scratch = builder.inttoptr(lowering.thread.launch_word(LaunchRecord.scratch), view.data.type)
    is_news = builder.icmp_unsigned("!=", view.data, scratch)  # not a view from a stray index
    with builder.if_then(
        builder.and_(reduce(builder.or_, negative, strays), is_news), likely=False
    ):
        lowering.post_payload(payload)
        address, is_stray = builder.ptrtoint(view.data, WORD), builder.zext(strays, WORD)
        lowering.thread.tell(LaunchRecord.bad_index, site, address, is_stray)
    return Subscript(
        _diverted(lowering, view, strays, scratch),
        kinds,
        [
            builder.select(strays, WORD(0), part) if kind == types.uintp else part
            for kind, part in zip(kinds, parts, strict=True)
        ],
    )


def _diverted(lowering: Emitter, view: Any, strays: Any, scratch: Any) -> Any:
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


def check_broadcast(lowering: Emitter, call: Any) -> None:
    """Numba's loop for `np.sin(x, out)` trusts the shapes, so check its last cell of each input."""
    if lowering.observer.accesses:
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
