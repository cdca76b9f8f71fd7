"""What the translator is asked, and what it gives back. It runs in a process of its own."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tiling.cuda_c.c_types import Type
from tiling.errors import BackendError, CompileError, NotModelledError
from tiling.io.processes import environment
from tiling.source import Place

NO_CLANG = 'CUDA C needs Clang. In your clone of the kit, run pip install ".[c]".'
MOST_SECONDS = 30


class Request(NamedTuple):
    file: str
    text: str
    name: str | None
    defines: tuple[tuple[str, str], ...]


@dataclass
class Function:
    """As lines of Python, each with its line in the C. The C's own names start with `c_`."""

    place: Place
    last_line: int
    is_cudas: bool  # from the prelude
    parameters: list[str] = field(default_factory=list)
    lines: list[tuple[str, int]] = field(default_factory=list)


class Symbol(NamedTuple):
    """A variable outside all functions. `start` is a function that gives it its first values."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    is_constant: bool
    start: Function
    in_c: str  # with its namespaces, if the host can set it


@dataclass
class Translation:
    name: str = ""  # with any template arguments
    parameters: dict[str, Type] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)  # the kernel first
    symbols: dict[str, Symbol] = field(default_factory=dict)
    launch_bounds: int | None = None
    files: dict[str, str] = field(default_factory=dict)  # as written
    device_code: dict[str, str] = field(default_factory=dict)  # the same, less the host's parts
    includes: dict[str, str] = field(default_factory=dict)  # each name's file, if it was found
    macros: list[str] = field(default_factory=list)  # as NAME=VALUE


def require_clang() -> None:
    if not find_spec("clang"):
        raise BackendError(NO_CLANG)


def translate(request: Request) -> Translation:
    """Clang could crash, or be kept busy for ever, and neither may reach the learner's Python."""
    require_clang()
    if '#include "' in request.text:  # which may have changed
        _translate.cache_clear()
    return _translate(request)


@lru_cache(maxsize=64)
def _translate(request: Request) -> Translation:
    try:
        done = subprocess.run(
            [sys.executable, "-c", "from tiling.cuda_c.statements import main; main()"],
            input=pickle.dumps(request),
            capture_output=True,
            timeout=MOST_SECONDS,
            env=environment(Path(__file__).parents[2]),
        )
    except subprocess.TimeoutExpired:
        reason = f"Clang was still reading it after {MOST_SECONDS} s. Look for a macro or template"
        raise CompileError(
            f"{reason} that grows without end.", Place(request.file, 1, "")
        ) from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise NotModelledError(f"{request.file} could not be translated ({said}). Simplify it.")
    answer: Translation | Exception = pickle.loads(done.stdout)
    if isinstance(answer, Exception):
        raise answer
    return answer
