"""What each statement of a typed function asks of a GPU, as Numba and NVIDIA's compiler build it.

Operations are exact. The instruction counts are typical of SASS listings for sm_75 to sm_90.
"""

import operator
from collections import Counter, defaultdict
from typing import Any

from numba import types
from numba.core import ir

from tiling.emulator.frontend.device_functions import DeviceFunction
from tiling.emulator.frontend.nesting import Nest, called, constant_of
from tiling.emulator.frontend.variables import definition, is_expression, place_of
from tiling.source import Place

# Amounts by name: float32_ops, float32_instructions, the same two for float64, conversions,
# other_instructions, range_instructions, barriers.
Work = dict[str, float]

RANGE_ROUND = 13  # Numba's range keeps a 64-bit counter and a 64-bit value, and tests both
WRAP = 6  # to wrap an index that may be negative, and then multiply it by its stride
ADDRESS = 2
FLOAT_DIVISION = 8  # or a square root
FLOAT_FUNCTION = 16  # exp, sin and their kin
CONSTANT_DIVISION = 8  # Python's // and % round down, which takes a correction
RUN_TIME_DIVISION = 40

_SUMS = (operator.add, operator.sub, operator.iadd, operator.isub)
_PRODUCTS = (operator.mul, operator.imul)
_POWERS = (operator.pow, operator.ipow)
_DIVISIONS = (
    *(operator.truediv, operator.itruediv, operator.floordiv, operator.ifloordiv),
    *(operator.mod, operator.imod),
)
_ONE_INSTRUCTION = (
    *("min", "max", "fmin", "fmax", "abs", "fabs", "copysign", "saturate"),
    *("floor", "ceil", "trunc", "round", "rint", "nearbyint"),
)


class Estimator:
    def __init__(self, func_ir: Any, typemap: Any, calltypes: Any) -> None:
        self.func_ir, self.typemap, self.calltypes = func_ir, typemap, calltypes
        self._uses = Counter(
            var.name
            for block in func_ir.blocks.values()
            for statement in block.body
            for var in statement.list_vars()
        )

    def work_of(self, block: Any, nest: Nest | None) -> dict[Place, Work]:
        """What one execution of a block costs, line by line."""
        lines: dict[Place, Work] = defaultdict(lambda: defaultdict(float))
        for statement in block.body:
            for name, amount in self._statement(statement, nest).items():
                if amount:
                    lines[place_of(self.func_ir, statement.loc)][name] += amount
        return {place: dict(work) for place, work in lines.items()}

    def addressing(self, statement: Any, nest: Nest | None) -> float:
        """The instructions that form the address of the cell that a statement subscripts."""
        access = statement.value if isinstance(statement, ir.Assign) else statement
        parts_of = access._kws if isinstance(access, ir.Expr) else vars(access)
        index = parts_of.get("index_var", parts_of.get("index"))
        if not isinstance(index, ir.Var):
            return ADDRESS
        built = definition(self.func_ir, index)
        parts = built.items if is_expression(built, "build_tuple") else [index]
        moving = [part for part in parts if self._varies(part, nest)]
        loop = nest and nest.rolled
        # The compiler sees that the counter of a `while` loop only grows, but not that of a range.
        may_wrap = not loop or loop.is_for
        wraps = may_wrap * sum(getattr(self.typemap[p.name], "signed", False) for p in moving)
        return ADDRESS * bool(moving) + WRAP * wraps

    def _varies(self, var: Any, nest: Nest | None) -> bool:
        if nest:
            return var.name in (nest.rolled or nest).varying
        return constant_of(self.func_ir, self.typemap, var) is None

    def _statement(self, statement: Any, nest: Nest | None) -> Work:
        if isinstance(statement, ir.Branch):
            header = nest and nest.is_for and self.func_ir.blocks[nest.header]
            is_loop_test = header and statement is header.terminator
            return {"other_instructions": not is_loop_test and self._varies(statement.cond, nest)}
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            cell = getattr(self.typemap[statement.target.name], "dtype", None)
            return {"conversions": _converts(self.typemap[statement.value.name], cell)}
        if not isinstance(statement, ir.Assign) or not isinstance(statement.value, ir.Expr):
            return {}
        value = statement.value
        if value.op == "iternext":
            return {"range_instructions": RANGE_ROUND * bool(nest and nest.rounds is None)}
        if value.op in ("binop", "inplace_binop"):
            return self._arithmetic(statement, nest)
        return self._call(statement, nest) if value.op == "call" else {}

    def _arithmetic(self, statement: Any, nest: Nest | None) -> Work:
        value, result = statement.value, self.typemap[statement.target.name]
        right = constant_of(self.func_ir, self.typemap, value.rhs)
        if not isinstance(result, types.Float | types.Complex):
            if not self._varies(statement.target, nest):
                return {}
            if value.fn in _DIVISIONS:
                cost = RUN_TIME_DIVISION if right is None else CONSTANT_DIVISION
                return {"other_instructions": cost}
            # In the copies of an unrolled loop, index arithmetic turns into constant offsets.
            folds = nest.copies if nest and result != types.boolean else 1
            return {"other_instructions": 1 / folds}

        operations, instructions = 1, 1
        if isinstance(result, types.Complex):
            operations, instructions = (2, 2) if value.fn in _SUMS else (6, 4)
        elif value.fn in _DIVISIONS:
            instructions = FLOAT_DIVISION
        elif value.fn in _POWERS:
            instructions = FLOAT_FUNCTION if right is None else abs(right).bit_length() - 1
        elif value.fn in _SUMS and any(self._fuses(v, result) for v in (value.lhs, value.rhs)):
            instructions = 0
        return self._float_work(result, operations, instructions, (value.lhs, value.rhs), nest)

    def _fuses(self, var: Any, kind: Any) -> bool:
        """Whether it is a product that only this sum uses, so that the two are one instruction."""
        value = definition(self.func_ir, var)
        is_product = is_expression(value, "binop") and value.fn in _PRODUCTS
        # It is named where it is assigned, and where it is used.
        return is_product and self.typemap[var.name] == kind and self._uses[var.name] == 2

    def _call(self, statement: Any, nest: Nest | None) -> Work:
        call, result = statement.value, self.typemap[statement.target.name]
        callee, name = self.typemap[call.func.name], called(self.typemap, call)
        if name.startswith("cuda.syncthreads"):
            return {"barriers": 1, "other_instructions": 1}
        if isinstance(callee, DeviceFunction) or not call.args:
            return {}
        if isinstance(callee, types.NumberClass) or name in ("float", "int"):
            is_new = self._varies(call.args[0], nest) and not self._is_literal(call.args[0])
            return {"conversions": is_new and _converts(self.typemap[call.args[0].name], result)}
        if name.startswith("cuda.atomic.") and name.endswith(("add", "sub")):
            return self._float_work(result, 1, 0, (), nest)
        if name.startswith("libdevice.") and "_as_" in name:  # the bits stay as they are
            return {}
        if name.startswith("libdevice.") and isinstance(result, types.BaseTuple):
            result = result[0]
        if name.startswith("cuda.") and name != "cuda.fma":
            return {"other_instructions": name.endswith("sync")}
        if not isinstance(result, types.Float):
            return {}
        name = name.rpartition(".")[2].removesuffix("f")  # libdevice's sqrtf is sqrt
        slow = FLOAT_DIVISION if name == "sqrt" else FLOAT_FUNCTION
        instructions = 1 if name in (*_ONE_INSTRUCTION, "fma") else slow
        return self._float_work(result, 1 + (name == "fma"), instructions, call.args, nest)

    def _float_work(
        self, kind: Any, operations: int, instructions: int, operands: Any, nest: Nest | None
    ) -> Work:
        kind = getattr(kind, "underlying_float", kind)
        if kind not in (types.float32, types.float64):
            return {}
        conversions = sum(
            _converts(self.typemap[operand.name], kind)
            for operand in operands
            if self._varies(operand, nest) and not self._is_literal(operand)
        )
        return {
            f"{kind}_ops": operations,
            f"{kind}_instructions": instructions,
            "conversions": conversions,
        }

    def _is_literal(self, var: Any) -> bool:
        return isinstance(definition(self.func_ir, var), ir.Const | ir.Global | ir.FreeVar)


def _converts(source: Any, target: Any) -> bool:
    """Whether a number changes to float64 or from it."""
    are_numbers = all(isinstance(kind, types.Float | types.Integer) for kind in (source, target))
    return are_numbers and (source == types.float64) != (target == types.float64)
