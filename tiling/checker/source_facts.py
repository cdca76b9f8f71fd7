"""What the typed source of a kernel says, before it runs."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from numba import types
from numba.core import ir

from tiling.emulator.frontend.builtins.position import DIM3
from tiling.emulator.frontend.inference import TypedFunction
from tiling.emulator.frontend.variables import statements


def expressions(functions: Sequence[TypedFunction]) -> Iterator[tuple[TypedFunction, Any]]:
    for function in functions:
        for statement in statements(function.func_ir):
            if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
                yield function, statement.value


def reinterprets_arrays(functions: Sequence[TypedFunction]) -> bool:
    """Whether an array may be accessed in pieces other than its own cells."""
    return any(
        value.op == "getattr"
        and value.attr in ("view", "real", "imag")
        and isinstance(function.typemap[value.value.name], types.Array)
        for function, value in expressions(functions)
    )


def admits_its_bound(functions: Sequence[TypedFunction]) -> bool:
    """Whether a guard may read `if i <= n` or `if i > n: return`."""
    comparisons = (value.fn for _, value in expressions(functions) if value.op == "binop")
    return any(comparison in (operator.le, operator.gt) for comparison in comparisons)


def axes_used(functions: Sequence[TypedFunction]) -> int:
    """How many axes of the launch the kernel asks about."""
    axes = 1
    for function, value in expressions(functions):
        if value.op == "getattr" and function.typemap[value.value.name] == DIM3:
            axes = max(axes, 1 + "xyz".find(value.attr))
        elif value.op == "call" and function.typemap[value.func.name].name == "cuda.grid":
            axes = max(axes, function.calltypes[value].args[0].literal_value)
    return axes
