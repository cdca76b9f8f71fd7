"""The loops of a typed function as a GPU's compiler sees them: unrolled, or left as loops."""

import math
from dataclasses import dataclass, field
from typing import Any

from numba import types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks

from tiling.emulator.frontend.variables import definition, is_expression

# The compiler writes out a loop of constant length, unless that would make too many copies.
_MOST_UNROLLED_ROUNDS = 128
_MOST_COPIES = 4096
_PURE = (
    "binop",
    "inplace_binop",
    "unary",
    "cast",
    "getattr",
    "build_tuple",
    "exhaust_iter",
    "call",
)
_STEPPING = ("getiter", "iternext", "pair_first", "pair_second")


@dataclass(eq=False)
class Nest:
    """One loop, and through `outer` those around it."""

    header: int
    body: set[int]
    is_for: bool
    has_barrier: bool
    rounds: int | None  # if it is unrolled
    outer: "Nest | None" = None
    varying: set[str] = field(default_factory=set)  # the variables that change between rounds

    @property
    def rolled(self) -> "Nest | None":
        """The innermost loop, from this one outwards, that is still a loop in machine code."""
        return self if self.rounds is None else self.outer and self.outer.rolled

    @property
    def copies(self) -> int:
        """How often the body stands in one round of `rolled`."""
        return 1 if self.rounds is None else self.rounds * (self.outer.copies if self.outer else 1)


def nests_by_block(func_ir: Any, typemap: Any) -> dict[int, Nest]:
    """The innermost loop of each block that is in one."""
    innermost: dict[int, Nest] = {}
    loops = compute_cfg_from_blocks(func_ir.blocks).loops().values()
    nests = []
    for loop in sorted(loops, key=lambda loop: -len(loop.body)):
        outer, body = innermost.get(loop.header), set(loop.body)
        step = next(func_ir.blocks[loop.header].find_exprs("iternext"), None)
        if step is None and outer and _is_same_while(func_ir, outer, loop):
            outer.header = loop.header
            continue
        has_barrier = any(
            called(typemap, call).startswith("cuda.syncthreads")
            for label in body
            for call in func_ir.blocks[label].find_exprs("call")
        )
        rounds = None if step is None or has_barrier else _constant_rounds(func_ir, typemap, step)
        nests.append(nest := Nest(loop.header, body, step is not None, has_barrier, rounds, outer))
        if rounds is not None and (rounds > _MOST_UNROLLED_ROUNDS or nest.copies > _MOST_COPIES):
            nest.rounds = None
        innermost |= dict.fromkeys(body, nest)
    for nest in nests:
        nest.varying = _varying(func_ir, typemap, nest, innermost)
    return innermost


def called(typemap: Any, call: Any) -> str:
    """The name of the function that a call expression calls."""
    callee = typemap[call.func.name]
    return str(getattr(getattr(callee, "typing_key", None), "__name__", callee.name))


def constant_of(func_ir: Any, typemap: Any, var: Any) -> int | None:
    """The value of an integer that is known when the kernel is compiled."""
    if isinstance(typemap[var.name], types.IntegerLiteral):
        return int(typemap[var.name].literal_value)
    value = definition(func_ir, var)
    if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
        return int(value.value) if isinstance(typemap[var.name], types.Integer) else None
    if is_expression(value, "binop") and isinstance(typemap[var.name], types.Integer):
        left, right = (constant_of(func_ir, typemap, side) for side in (value.lhs, value.rhs))
        if left is not None and right is not None and right > 0:
            return int(value.fn(left, right))
    return None


def _constant_rounds(func_ir: Any, typemap: Any, step: Any) -> int | None:
    source = definition(func_ir, step.value)
    if not is_expression(source, "getiter"):
        return None
    if isinstance(walked := typemap[source.value.name], types.BaseTuple):
        return len(walked)
    call = definition(func_ir, source.value)
    if not isinstance(walked, types.RangeType) or not is_expression(call, "call"):
        return None
    bounds: list[Any] = [constant_of(func_ir, typemap, argument) for argument in call.args]
    if not bounds or None in bounds or bounds[2:] == [0]:
        return None
    span = range(*bounds)
    return max(1, math.ceil((span.stop - span.start) / span.step))


def _is_same_while(func_ir: Any, outer: Nest, inner: Any) -> bool:
    """Python writes a `while` test twice, so that one with `continue` looks like two loops."""
    line = func_ir.blocks[outer.header].terminator.loc.line

    def leaves_on_that_line(labels: set[int]) -> bool:
        jumps = (func_ir.blocks[label].terminator for label in labels)
        return any(j.loc.line == line and set(j.get_targets()) - outer.body for j in jumps)

    return not outer.is_for and all(map(leaves_on_that_line, (inner.body, outer.body - inner.body)))


def _varying(func_ir: Any, typemap: Any, nest: Nest, innermost: dict[int, Nest]) -> set[str]:
    """Start from everything that the loop assigns, and strike out what could be hoisted."""
    varying: set[str] = set()
    hoistable: dict[str, set[str]] = {}  # each with the variables that it is computed from
    for label in nest.body:
        for statement in func_ir.blocks[label].find_insts(ir.Assign):
            name, value = statement.target.name, statement.value
            varying.add(name)
            if len(func_ir._definitions[name]) > 1:
                continue
            if is_expression(value, *_STEPPING):
                if innermost[label].rounds is not None:
                    hoistable[name] = set()
            elif not isinstance(value, ir.Expr) or value.op in _PURE or _of_tuple(typemap, value):
                hoistable[name] = {var.name for var in statement.list_vars()} - {name}
    while fixed := {name for name in varying & hoistable.keys() if not hoistable[name] & varying}:
        varying -= fixed
    return varying


def _of_tuple(typemap: Any, value: Any) -> bool:
    return value.op == "static_getitem" and isinstance(typemap[value.value.name], types.BaseTuple)
