"""Skip rounds of a long sum, where that cannot change what any thread does next.

That holds for a `range` loop whose body only loads and computes, without branches, and whose
results go nowhere but into more arithmetic and, in the end, into an array.
"""

from typing import Any

from numba import types
from numba.core import ir

from tiling.emulator.frontend.device_functions import DeviceFunction
from tiling.emulator.frontend.nesting import Nest, called
from tiling.emulator.frontend.thread import WORD
from tiling.emulator.frontend.variables import is_expression, statements


def can_skip(func_ir: Any, typemap: Any, nest: Nest) -> bool:
    if not nest.is_for or nest.rounds is not None or nest.header != min(nest.body):
        return False
    if not isinstance(typemap[_iterator(func_ir, nest).name], types.RangeIteratorType):
        return False
    header = func_ir.blocks[nest.header]
    body = [statement for label in nest.body for statement in func_ir.blocks[label].body]
    carried = set()
    for statement in body:
        if isinstance(statement, ir.Assign):
            value = statement.value
            if is_expression(value, "call") and not _is_arithmetic(typemap, value):
                return False
            if len(func_ir._definitions[statement.target.name]) > 1:
                carried.add(statement.target.name)
        elif not isinstance(statement, ir.Del | ir.Jump) and statement is not header.terminator:
            return False
    return _is_only_stored(func_ir, typemap, carried)


def skip_rounds(lowering: Any, nest: Nest, wanted: Any) -> Any:
    """Move the range on by up to `wanted` rounds, and give their number.

    The last round is never skipped, because that is where indices stray.
    """
    builder, variable = lowering.builder, _iterator(lowering.func_ir, nest)
    state = lowering.context.make_helper(
        builder, lowering.typeof(variable.name), lowering.loadvar(variable.name)
    )
    left = builder.load(state.count)
    spare = builder.sub(builder.sext(left, WORD), WORD(1))
    skipped = builder.select(builder.icmp_signed("<", spare, wanted), spare, wanted)
    skipped = builder.select(builder.icmp_signed("<", skipped, WORD(0)), WORD(0), skipped)
    rounds = builder.trunc(skipped, left.type)
    builder.store(builder.sub(left, rounds), state.count)
    builder.store(
        builder.add(builder.load(state.iter), builder.mul(rounds, state.step)), state.iter
    )
    return skipped


def _iterator(func_ir: Any, nest: Nest) -> Any:
    return next(func_ir.blocks[nest.header].find_exprs("iternext")).value


def _is_arithmetic(typemap: Any, value: Any) -> bool:
    if not is_expression(value, "call"):
        return isinstance(value, ir.Var) or is_expression(value, "binop", "inplace_binop", "unary")
    return (
        not isinstance(typemap[value.func.name], DeviceFunction | types.BoundFunction)
        and not called(typemap, value).startswith(("cuda.", "range"))
        and all(isinstance(typemap[argument.name], types.Number) for argument in value.args)
    )


def _is_only_stored(func_ir: Any, typemap: Any, names: set[str]) -> bool:
    """Whether these variables, and all that are computed from them, steer nothing."""
    while True:
        known = len(names)
        for statement in statements(func_ir):
            used = {var.name for var in statement.list_vars()}
            if isinstance(statement, ir.Assign):
                used.discard(statement.target.name)
            elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
                used = {statement.index.name} if isinstance(statement, ir.SetItem) else set()
            if not used & names:
                continue
            if not isinstance(statement, ir.Assign) or not _is_arithmetic(typemap, statement.value):
                return False
            names.add(statement.target.name)
        if len(names) == known:
            return True
