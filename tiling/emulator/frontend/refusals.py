"""What Numba's CPU target accepts but a GPU refuses, and what the emulator does not model.

tests/toolchain/ holds these rules against NVIDIA's compiler.
"""

import inspect
import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.registry import cpu_target

from tiling.emulator.frontend.builtin import Builtin
from tiling.emulator.frontend.builtins.position import DIM3
from tiling.emulator.frontend.variables import is_expression, place_of, statements
from tiling.errors import CompileError, NotModelledError
from tiling.source import Place

_UFUNCS = {
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot", "sinh", "cosh"),
    *("tanh", "arcsinh", "arccosh", "arctanh", "deg2rad", "radians", "rad2deg", "degrees"),
    *("greater", "greater_equal", "less", "less_equal", "equal", "not_equal", "logical_and"),
    *("logical_or", "logical_xor", "logical_not", "maximum", "minimum", "fmax", "fmin"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("log", "log2", "log10", "isnan", "conjugate", "divide"),
}
# NumPy functions and array methods that need no memory of their own.
_VIEWS = {"view", "reshape", "transpose"}
_WITHOUT_ALLOCATION = {
    *_VIEWS,
    *("shape", "size", "ndim"),
    *("sum", "prod", "mean", "var", "std", "nansum", "nanprod", "nanmean", "any", "all"),
    *("argmin", "argmax", "trace", "searchsorted", "real", "imag", "item", "fill"),
}
_NO_ALLOCATION = (
    "A kernel cannot make new arrays. Loop over the cells, and keep what you need in "
    "cuda.local.array, in cuda.shared.array or in an array that you pass in."
)
_CONTAINERS = {"build_list": "list", "build_map": "dict", "build_set": "set"}


def refuse(reason: str, place: Place) -> CompileError:
    return CompileError(reason, place)


def not_modelled(feature: str, place: Place) -> NotModelledError:
    return NotModelledError(
        f"The emulator does not model {feature}:\n{place.quote()}\n"
        "The kernel may be fine. Rewrite this line, or run it on a GPU."
    )


def check_precision(kind: Any, place: Place) -> None:
    """Refuse the half-precision types, alone or inside another."""
    if isinstance(kind, types.Type) and "float16" in str(kind):
        raise not_modelled("float16", place)


def callee_name(function_type: Any) -> str:
    key = getattr(function_type, "typing_key", "")
    return str(getattr(key, "__name__", key)).rpartition(".")[2]


def _templates(function: Any) -> list[Any]:
    try:
        return list(cpu_target.typing_context.resolve_value_type(function).templates)
    except (ValueError, AttributeError, TypeError):
        return []


def is_jitable(value: Any) -> bool:
    """Is this a function of the learner's under `@register_jitable`?"""
    return (
        inspect.isfunction(value)
        and _package_of(value) not in ("numba", "numpy")
        and any(
            "register_jitable" in getattr(template, "_overload_func", type).__qualname__
            for template in _templates(value)
        )
    )


def _package_of(value: Any) -> str:
    owner = getattr(value, "__self__", None)
    home = getattr(value, "__module__", None) or type(owner).__module__
    return str(home).partition(".")[0]


def check_global(value: Any, place: Place) -> None:
    """Refuse a global that no kernel can use."""
    name, package = getattr(value, "__name__", ""), _package_of(value)
    if isinstance(value, list | dict | set):
        kind = type(value).__name__
        raise refuse(f"A kernel cannot use a {kind}. Use a tuple, or pass an array in.", place)
    if hasattr(value, "copy_to_host"):
        raise not_modelled("a device array in a global variable (pass it as an argument)", place)
    if value is np.float16 or getattr(value, "dtype", value) is np.dtype(np.float16):
        raise not_modelled("float16", place)
    if inspect.ismodule(value) or not callable(value):
        return
    if package in ("random", "_random") or "random" in str(getattr(value, "__self__", "")).lower():
        raise refuse("A kernel draws random numbers with numba.cuda.random.", place)
    if isinstance(value, np.ufunc):
        if name not in _UFUNCS:
            raise refuse(f"np.{name}() does not exist on a GPU. Use `math` or an operator.", place)
    elif package == "numpy":
        if not inspect.isclass(value) and name not in _WITHOUT_ALLOCATION:
            raise refuse(f"np.{name}() does not exist on a GPU. {_NO_ALLOCATION}", place)
    elif value in (str, repr, hash, sorted, list, dict, set) or name == "prange":
        raise refuse(f"{name}() does not exist on a GPU.", place)
    elif ".cuda" in str(getattr(value, "__module__", "")) or type(value).__name__ == "_Intrinsic":
        raise not_modelled(name or type(value).__name__, place)
    elif inspect.isfunction(value) and package != "numba":
        if _templates(value):
            raise not_modelled(f"the @overload of {name}()", place)
        raise refuse(f"{name}() is plain Python. Put @cuda.jit(device=True) above it.", place)


def check_untyped(func_ir: Any) -> None:
    for statement in statements(func_ir):
        value, place = getattr(statement, "value", None), place_of(func_ir, statement.loc)
        if value is not None and is_expression(value, *_CONTAINERS):
            raise refuse(
                f"A kernel cannot make a {_CONTAINERS[value.op]}. Use a tuple or cuda.local.array.",
                place,
            )
        if isinstance(value, ir.Yield):
            raise not_modelled("generators", place)
        if (
            isinstance(value, ir.Global)
            and getattr(value.value, "__name__", "") == "mark_try_block"
        ):
            raise refuse("A kernel cannot catch exceptions. Test with `if` instead.", place)


def check_typed(func_ir: Any, typemap: Any) -> None:
    for statement in statements(func_ir):
        place = place_of(func_ir, statement.loc)
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            _check_subscript(typemap, statement.target, statement.index, place)
            if isinstance(typemap[statement.value.name], types.Array):
                raise refuse("A kernel cannot assign an array to a slice. Use a loop.", place)
        elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
            _check_expression(typemap, statement.value, typemap[statement.target.name], place)


def _check_subscript(typemap: Any, container: Any, index: Any, place: Place) -> None:
    if typemap[container.name] == DIM3:
        raise refuse("Read its axes as .x, .y and .z.", place)
    if isinstance(typemap[container.name], types.NumpyFlatType | types.CPointer):
        raise not_modelled("subscripts of pointers and of .flat", place)
    kind = typemap[index.name] if isinstance(index, ir.Var) else None
    parts = kind if isinstance(kind, types.BaseTuple) else [kind]
    if any(isinstance(part, types.Array) for part in parts):
        raise refuse(f"An array cannot serve as an index. {_NO_ALLOCATION}", place)


def _check_expression(typemap: Any, expression: Any, result: Any, place: Place) -> None:
    if expression.op in ("getitem", "static_getitem", "exhaust_iter"):
        index = expression.index if expression.op == "getitem" else None
        _check_subscript(typemap, expression.value, index, place)
    elif expression.op in ("binop", "inplace_binop", "unary", "arrayexpr"):
        if isinstance(result, types.Array) or expression.fn is operator.matmul:
            raise refuse(f"This is arithmetic on whole arrays. {_NO_ALLOCATION}", place)
    elif expression.op == "call" and not isinstance(typemap[expression.func.name], Builtin):
        callee = typemap[expression.func.name]
        name = callee_name(callee)
        if (
            isinstance(getattr(callee, "this", None), types.Array)
            and name not in _WITHOUT_ALLOCATION
        ):
            raise refuse(f"Arrays have no .{name}() on a GPU. Loop over the cells.", place)
        if isinstance(result, types.Array) and name not in _VIEWS:
            if name in _UFUNCS and len(expression.args) > getattr(np, name).nin:
                raise not_modelled("ufuncs on whole arrays", place)
            raise refuse(_NO_ALLOCATION, place)
