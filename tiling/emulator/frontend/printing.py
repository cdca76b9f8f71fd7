"""`print` in a kernel: the thread posts numbers, and Python formats them as CUDA's printf does."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import types
from numba.core import cgutils

from tiling.emulator import protocol as p
from tiling.emulator.frontend.refusals import refuse
from tiling.emulator.frontend.thread import WORD
from tiling.emulator.sites import Action, Site

if TYPE_CHECKING:
    from tiling.emulator.frontend.lowering import ThreadLowering


def lower_print(lowering: "ThreadLowering", statement: Any) -> None:
    numbers: list[tuple[Any, Any]] = []

    def template(kind: Any, value: Any) -> str:
        if isinstance(kind, types.StringLiteral):
            return str(kind.literal_value).replace("{", "{{").replace("}", "}}")
        if isinstance(kind, types.BaseTuple):
            items = cgutils.unpack_tuple(lowering.builder, value, len(kind))
            return f"({', '.join(map(template, kind, items))}{',' * (len(kind) == 1)})"
        wide = _widest(kind)
        if wide is None:
            reason = f"A kernel prints numbers, tuples and fixed text, but not {kind}."
            raise refuse(f"{reason} Write print('x is', x).", lowering.place)
        numbers.append((wide, lowering.context.cast(lowering.builder, value, kind, wide)))
        return "{:f}" if wide == types.float64 else "{}"

    shown = [(lowering.typeof(var.name), lowering.loadvar(var.name)) for var in statement.args]
    if statement.vararg is not None:
        kinds = lowering.typeof(statement.vararg.name)
        values = cgutils.unpack_tuple(lowering.builder, lowering.loadvar(statement.vararg.name))
        shown += zip(kinds, values, strict=True)
    text = " ".join(template(kind, value) for kind, value in shown)
    thread = lowering.thread
    thread.post(p.SITE, lowering.site(Action.PRINT, text, detail=[str(k) for k, _ in numbers]))
    lowering.post_payload([thread.to_word(value) for _, value in numbers])
    thread.call(p.ON_PRINT, lowering.builder.ptrtoint(thread.mailbox, WORD))


def _widest(kind: Any) -> Any:
    if isinstance(kind, types.Boolean):
        return types.boolean
    if isinstance(kind, types.Integer):
        return types.int64 if kind.signed else types.uint64
    return types.float64 if isinstance(kind, types.Float) else None


def printed_line(site: Site, payload: Sequence[int]) -> str:
    values = [
        bool(word) if dtype == "bool" else np.int64(word).view(dtype).item()
        for dtype, word in zip(site.detail, payload, strict=False)
    ]
    return site.name.format(*values)
