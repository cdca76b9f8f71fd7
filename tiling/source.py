"""Lines of the learner's code."""

import inspect
import linecache
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

_OUR_FOLDER = str(Path(__file__).parent) + os.sep
SUCCESSOR = "numba_cuda_mlir.cuda"  # of numba.cuda
C_LIBRARY = "cuda_c_library"  # the module of CUDA C's own functions
_LIBRARIES = ("numba", "numba_cuda", "numba_cuda_mlir", C_LIBRARY)
_GO_BETWEENS = (*_LIBRARIES, "numpy", "contextlib")


@dataclass(frozen=True)
class Place:
    """A line of the learner's code."""

    file: str
    line: int
    function: str

    @property
    def source(self) -> str:
        """The line's text, or nothing where Python kept no source."""
        return linecache.getline(self.file, self.line).strip()

    def quote(self) -> str:
        """The line as a traceback shows it, so that editors and notebooks link to it."""
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{heading}\n    {self.source}" if self.source else heading


def is_in_the_kit(file: str) -> bool:
    return file.startswith(_OUR_FOLDER)


def caller() -> Place:
    """The learner's line that led here, or failing that the outermost of the kit's."""
    frame, place = inspect.currentframe(), Place("<unknown>", 0, "")
    while frame is not None:
        code = frame.f_code
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("threading", "concurrent"):
            break
        place = Place(code.co_filename, frame.f_lineno, code.co_name)
        if package not in _GO_BETWEENS and not is_in_the_kit(code.co_filename):
            break
        frame = frame.f_back
    return place


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that a function names, its inner functions included."""
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]


def keep_source(label: str, source: str) -> None:
    """Let tracebacks and findings quote code that is in no file."""
    linecache.cache[label] = len(source), None, source.splitlines(keepends=True), label


def is_from_library(function: FunctionType) -> bool:
    return str(function.__module__).partition(".")[0] in _LIBRARIES


def is_c(thing: Any) -> bool:
    """Whether a kernel is a `cuda_c.kernel.CKernel`, or a function was translated for one."""
    return getattr(thing, "__globals__", vars(type(thing))).get("__language__") == "C"


def lines_of(function: Any) -> range:
    """Raises OSError if Python has kept no source."""
    if is_c(function):
        return range(function.__code__.co_firstlineno, function.last_line + 1)
    text, start = inspect.getsourcelines(function)
    return range(start, start + len(text))


def outer_values(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, and the variables of the functions around it."""
    code, known = function.__code__, function.__globals__
    values = {name: known[name] for name in names_in(code) if name in known}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            values[name] = cell.cell_contents
    return values


def with_values(function: FunctionType, values: Mapping[str, Any]) -> FunctionType:
    """A twin for which some of those `outer_values` are others."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(values[name]) if name in values else cell for name, cell in cells)
    known = {**function.__globals__, **values}
    twin = FunctionType(function.__code__, known, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__module__ = function.__kwdefaults__, function.__module__
    return twin
