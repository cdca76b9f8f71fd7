"""Code written for Numba catches TypingError, so a refusal is one of those too."""

import contextlib
import functools
from importlib import import_module
from typing import Any

from tiling.errors import CompileError
from tiling.source import Place


def as_typing_error(reason: str, place: Place) -> CompileError:
    """Raise this outside Numba's passes only: inside, they would catch and reword it."""
    return _both()(reason, place)


@functools.cache
def _both() -> type[CompileError]:
    def initialise(self: Any, reason: str, place: Place) -> None:
        self.args, self.reason, self.place, self.line = (reason, place), reason, place, place.line
        self.msg, self.loc = str(self), None

    members = {
        "__init__": initialise,
        "__module__": CompileError.__module__,
        "__reduce__": lambda self: (as_typing_error, self.args),
    }
    return type(CompileError.__name__, (CompileError, *typing_errors()), members)


def typing_errors() -> list[type[Exception]]:
    found = []
    for home in ("numba.cuda.core.errors", "numba.core.errors"):  # numba-cuda has its own
        with contextlib.suppress(ImportError):
            found.append(import_module(home).TypingError)
    return list(dict.fromkeys(found))
