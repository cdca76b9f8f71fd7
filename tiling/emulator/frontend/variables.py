"""Questions about the variables of Numba's IR."""

from collections.abc import Iterator
from typing import Any

from numba.core import ir
from numba.core.ir_utils import get_definition, guard

from tiling.source import Place


def definition(func_ir: Any, var: Any) -> Any:
    """What is assigned to `var`, or None if that depends on the path taken."""
    return None if var is None else guard(get_definition, func_ir, var)


def statements(func_ir: Any) -> Iterator[Any]:
    for _, block in sorted(func_ir.blocks.items()):
        yield from block.body


def is_expression(value: Any, *operations: str) -> bool:
    return isinstance(value, ir.Expr) and value.op in operations


def place_of(func_ir: Any, loc: Any) -> Place:
    return Place(loc.filename, loc.line, func_ir.func_id.func_name)


def learners_name(var: Any) -> str:
    """The name in the source, or nothing for a temporary."""
    name: str = var.name.partition(".")[0]
    return name if name.isidentifier() else ""


def spelling(func_ir: Any, var: Any) -> str:
    """An array as the learner wrote it: `a`, `a.T` or `a[...]`."""
    if var is not None and learners_name(var):
        return learners_name(var)
    assigned = func_ir._definitions.get(var.name, []) if var is not None else []
    value = assigned[0] if len(assigned) == 1 else None
    if isinstance(value, ir.Var):
        return spelling(func_ir, value)
    if isinstance(value, ir.Global | ir.FreeVar):
        return str(value.name)
    if value is not None and is_expression(value, "getitem", "static_getitem"):
        return f"{spelling(func_ir, value.value)}[...]"
    if value is not None and is_expression(value, "getattr"):
        return f"{spelling(func_ir, value.value)}.{value.attr}"
    if value is not None and is_expression(value, "call") and not value.args:  # a captured array
        return spelling(func_ir, value.func)
    return "array"


def is_constant(func_ir: Any, var: Any) -> bool:
    value = definition(func_ir, var)
    if is_expression(value, "unary", "binop"):
        return all(is_constant(func_ir, operand) for operand in value.list_vars())
    return isinstance(value, ir.Const | ir.Global | ir.FreeVar)


def constant_parts(func_ir: Any, index: Any, count: int) -> list[bool]:
    """Which of a subscript's `count` parts are written as constants."""
    value = definition(func_ir, index)
    if is_expression(value, "build_tuple") and len(value.items) == count:
        return [is_constant(func_ir, item) for item in value.items]
    return [is_constant(func_ir, index)] * count
