"""Find the jumps that go round a loop: there a thread looks whether it must stop."""

import linecache
from dataclasses import dataclass, replace
from typing import Any

from numba import types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks

from tiling.emulator.frontend.variables import definition, is_expression, place_of
from tiling.source import Place

# A loop with no more rounds than this, and no loop inside, is left for the optimiser to unroll.
_SHORT_LOOP = 1024


@dataclass(frozen=True)
class Loop:
    place: Place
    depth: int
    spins: bool  # a `while` loop that reads atomics, and so may be waiting for another thread


def loops_by_last_jump(func_ir: Any, typemap: Any) -> dict[int, Loop]:
    """The loops that might never end, by the id of each terminator that leads back."""
    graph = compute_cfg_from_blocks(func_ir.blocks)
    loops = graph.loops()
    found = {}
    for header, loop in loops.items():
        steps = list(func_ir.blocks[header].find_exprs("iternext"))
        is_innermost = loops.keys() & loop.body == {header}
        if steps and is_innermost and _is_short(func_ir, typemap, steps[0].value):
            continue
        body = [statement for label in loop.body for statement in func_ir.blocks[label].body]
        described = Loop(
            place=place_of(func_ir, steps[0].loc) if steps else _while_line(func_ir, body),
            depth=sum(header in other.body for other in loops.values()),
            spins=not steps and _reads_atomics(body, typemap),
        )
        for label, _ in graph.predecessors(header):
            if label in loop.body:
                found[id(func_ir.blocks[label].terminator)] = described
    return found


def _is_short(func_ir: Any, typemap: Any, iterator: Any) -> bool:
    source = definition(func_ir, iterator)
    call: Any = definition(func_ir, source.value) if is_expression(source, "getiter") else None
    if not is_expression(call, "call") or not isinstance(
        typemap[source.value.name], types.RangeType
    ):
        return False
    bounds = [typemap[argument.name] for argument in call.args]
    return bool(bounds) and all(
        isinstance(bound, types.IntegerLiteral) and abs(bound.literal_value) <= _SHORT_LOOP
        for bound in bounds
    )


def _while_line(func_ir: Any, body: list[Any]) -> Place:
    """`while True:` leaves no trace in the bytecode, so look upwards from the body for it."""
    lines = [statement.loc for statement in body if _is_written_code(statement)]
    first = place_of(func_ir, min(lines or [body[0].loc], key=lambda loc: loc.line))
    for line in range(first.line, func_ir.loc.line, -1):
        if linecache.getline(first.file, line).lstrip().startswith("while"):
            return replace(first, line=line)
    return first


def _is_written_code(statement: Any) -> bool:
    # Copies that stand for phi nodes carry the line of the variable's first assignment.
    return statement.is_terminator or isinstance(getattr(statement, "value", None), ir.Expr)


def _reads_atomics(body: list[Any], typemap: Any) -> bool:
    results = {
        statement.target.name
        for statement in body
        if is_expression(getattr(statement, "value", None), "call")
        and typemap[statement.value.func.name].name.startswith("cuda.atomic.")
    }
    uses = [var.name for statement in body for var in statement.list_vars()]
    return any(uses.count(name) > 1 for name in results)
