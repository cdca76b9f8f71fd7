"""Lines of the learner's code."""

import inspect
import linecache
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FrameType, FunctionType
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

    @classmethod
    def of(cls, frame: FrameType) -> "Place":
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    @property
    def source(self) -> str:
        """The line's text, or nothing where Python kept no source."""
        return linecache.getline(self.file, self.line).strip()

    def quote(self) -> str:
        """The line as a traceback shows it, so that editors and notebooks link to it."""
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{heading}\n    {self.source}" if self.source else heading


_attributed: ContextVar[Place | None] = ContextVar("attributed", default=None)


def is_in_the_kit(file: str) -> bool:
    return file.startswith(_OUR_FOLDER)


def caller() -> Place:
    """The learner's line that led here, or failing that the outermost of the kit's."""
    if place := _attributed.get():
        return place
    frame = calling_frame()
    return Place.of(frame) if frame else Place("<unknown>", 0, "")


def calling_frame() -> FrameType | None:
    """The frame of that line."""
    frame, found = inspect.currentframe(), None
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("threading", "concurrent"):
            break
        found = frame
        if package not in _GO_BETWEENS and not is_in_the_kit(frame.f_code.co_filename):
            break
        frame = frame.f_back
    return found


@contextmanager
def attributed_to(place: Place) -> Iterator[None]:
    """What the kit does in this block counts as done by that line."""
    token = _attributed.set(place)
    try:
        yield
    finally:
        _attributed.reset(token)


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


def lines_starting_with(keyword: str, function: FunctionType) -> list[int]:
    """Such as "return". There are none if Python has kept no source."""
    try:
        text, start = inspect.getsourcelines(function)
    except OSError:
        return []
    return [n for n, line in enumerate(text, start) if re.match(rf"\s*{keyword}\b", line)]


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
