"""A short code for everything that decides a sweep's rows, the same in every process."""

import dataclasses
import hashlib
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tiling.model.rebinding import names_in

PATTERN = r"sweep[0-9a-f]{12}"  # with letters, so that no spreadsheet takes it for a number


def identify(*parts: Any) -> str:
    return f"sweep{hashlib.sha256(repr(_essence(parts, set())).encode()).hexdigest()[:12]}"


def _essence(value: Any, seen: set[Any]) -> Any:
    """Plain data. A function is its code and the values that it uses, wherever its lines stand."""
    if hasattr(value, "py_func"):
        options = getattr(value, "targetoptions", {})
        tuning = [
            options.get(name) or None for name in ("fastmath", "max_registers", "launch_bounds")
        ]
        return _essence((value.py_func, tuning), seen)
    if isinstance(value, FunctionType):
        return _function(value, seen)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, seen)
    if isinstance(value, partial):
        return _essence((value.func, value.args, value.keywords), seen)
    if hasattr(value, "__wrapped__"):  # such as a factory under functools.cache
        return _essence(value.__wrapped__, seen)
    if isinstance(value, dict):
        return _essence(list(value.items()), seen)
    if isinstance(value, set | frozenset):
        return sorted(repr(_essence(item, seen)) for item in value)
    if isinstance(value, tuple | list):
        return [_essence(item, seen) for item in value]
    if isinstance(value, np.ndarray):
        return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, ModuleType):
        return "module"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _essence(vars(value), seen)
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else text  # an address differs in each run


def _function(function: FunctionType, seen: set[Any]) -> Any:
    package = (function.__module__ or "").partition(".")[0]
    if function in seen or package in ("tiling", "numba", "numpy"):
        return function.__qualname__
    seen.add(function)
    names, known = names_in(function.__code__), function.__globals__
    used = [known[name] for name in names if name in known]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    # As in `settings.TILE` or `kernels.matmul`, from a module of the learner's.
    modules = [vars(each) for each in used if isinstance(each, ModuleType) and _is_local(each)]
    used += [module[name] for module in modules for name in names if name in module]
    return _essence((function.__code__, function.__defaults__, used), seen)


def _is_local(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] not in ("tiling", "numba", "numpy", "math")
