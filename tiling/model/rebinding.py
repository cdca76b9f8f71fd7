"""A twin of a kernel's function in which every name of the emulated device means Numba's own.

Without a GPU, `from tiling import cuda` is the emulated device, which NVIDIA cannot compile.
"""

from importlib import import_module
from types import CellType, CodeType, FunctionType
from typing import Any

import numba.cuda

from tiling.device import emulated
from tiling.device.emulated.kernel import Kernel


def for_nvidia(function: FunctionType) -> FunctionType:
    return _twin(function, {})


def _twin(function: FunctionType, dispatchers: dict[Kernel, Any]) -> FunctionType:
    def real(value: Any) -> Any:
        if value is emulated:
            return numba.cuda
        if not isinstance(value, Kernel):
            return value
        if value not in dispatchers:
            dispatchers[value] = value  # a recursive call is left for the compiler to refuse
            jit = import_module("numba.cuda.decorators").jit  # emulate() replaces numba.cuda.jit
            declared = value.nopython_signatures or None
            options = value.targetoptions | {"device": True}
            dispatchers[value] = jit(declared, **options)(_twin(value.py_func, dispatchers))
        return dispatchers[value]

    code, known = function.__code__, function.__globals__
    used = {name: real(known[name]) for name in names_in(code) if name in known}
    closure = tuple(CellType(real(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(code, known | used, function.__name__, function.__defaults__, closure)


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that a function names, its inner functions included."""
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]
