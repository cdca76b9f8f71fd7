"""The places in a kernel's source that compiled code refers to by number."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from tiling.source import Place


class Action(Enum):
    SUBSCRIPT = auto()
    READ = auto()
    WRITE = auto()
    ATOMIC = auto()
    BARRIER = auto()
    WARP_OPERATION = auto()
    FENCE = auto()
    LOOP = auto()
    RETURN = auto()
    RAISE = auto()
    PRINT = auto()
    ASSIGN = auto()
    BLOCK = auto()  # a stretch of code without branches; its detail is its work, line by line
    CALL = auto()


@dataclass(frozen=True)
class Site:
    """One thing that one line does."""

    action: Action
    place: Place
    name: str = ""  # of the array, variable or function, in the learner's words
    size: int = 0  # bytes of an access, axes of a subscript, or the nesting depth of a loop
    detail: Any = None  # what RAISE raises, what PRINT prints, the axes with an int in a SUBSCRIPT


@dataclass(frozen=True)
class Allocation:
    """A shared or local array. A dynamic shared array has the shape (0,)."""

    name: str
    place: Place
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape, dtype=object)) * self.dtype.itemsize

    @property
    def is_dynamic(self) -> bool:
        return self.shape == (0,)
