"""Laying an array of any shape out as rows and columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tiling.geometry import read_shape

# The (rows, cols) of flat arrays: one pair for all that have so many cells, or a pair per name.
Shapes = Sequence[int] | Mapping[str, Sequence[int]] | None

_LONGEST_LINE = 32


@dataclass(frozen=True)
class Sheet:
    """The cells of an array in row-major order, `cols` to a row. The last row may be short."""

    name: str
    shape: tuple[int, ...]
    cols: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return -(-self.size // self.cols)

    @property
    def is_line(self) -> bool:
        return len(self.shape) < 2 and self.rows == 1

    @property
    def legend(self) -> str:
        """How to read a position, where that is not plain."""
        if len(self.shape) == 2 or self.is_line:
            return ""
        if len(self.shape) < 2:
            return f"{self.name} is flat: its index is row * {self.cols} + column."
        return (
            f"{self.name} has the shape {self.shape}: its matrices of {self.shape[-2]} rows "
            "are drawn one below the other."
        )

    def position(self, indices: np.ndarray) -> np.ndarray:
        """The (row, column) of each of n x ndim indices, which may be out of range."""
        indices = np.asarray(indices, np.int64).reshape(-1, max(len(self.shape), 1))
        last = indices[:, -1]
        if len(self.shape) < 2:
            return np.column_stack((0 * last, last) if self.is_line else np.divmod(last, self.cols))
        steps = [math.prod(self.shape[axis + 1 : -1]) for axis in range(len(self.shape) - 1)]
        rows = indices[:, :-1] @ steps
        # An index past an inner axis must not be drawn on a cell of the next matrix.
        inner = indices[:, 1:-1]
        rows[((inner < 0) | (inner >= self.shape[1:-1])).any(axis=1)] = self.rows
        return np.column_stack((rows, last))

    def spell(self, cell: int) -> str:
        """The n-th cell as a learner writes it."""
        index = ", ".join(map(str, np.unravel_index(cell, self.shape)))
        return f"{self.name}[{index or '()'}]"


def lay_out(name: str, shape: Sequence[int], shapes: Shapes = None) -> Sheet:
    shape, size = tuple(shape), math.prod(shape)
    given = shapes.get(name) if isinstance(shapes, Mapping) else shapes
    if given is not None and _fits(given, shape):
        cols = read_shape(given)[1]
    elif len(shape) > 1:
        cols = shape[-1]
    elif size <= _LONGEST_LINE:
        cols = size
    elif math.isqrt(size) ** 2 == size:  # most likely a square matrix
        cols = math.isqrt(size)
    else:
        cols = max(_LONGEST_LINE, 2 ** math.ceil(math.log2(size) / 2))
    return Sheet(name, shape, max(cols, 1))


def check_shapes(shapes: Shapes, arrays: Sequence[tuple[str, tuple[int, ...]]]) -> None:
    """Raise ValueError if a `shape=` option would go unused by the (name, shape) `arrays`."""
    if shapes is None:
        return
    for wanted, given in shapes.items() if isinstance(shapes, Mapping) else [(None, shapes)]:
        if not any(wanted in (None, name) and _fits(given, shape) for name, shape in arrays):
            known = ", ".join(f"{name} {shape}" for name, shape in arrays)
            lack = f"{wanted} is not a" if wanted else "there is no"
            raise ValueError(
                f"shape={shapes!r} does not fit: {lack} flat array of "
                f"{math.prod(read_shape(given))} cells. The shapes are: {known}."
            )


def _fits(given: Sequence[int], shape: tuple[int, ...]) -> bool:
    return shape in (read_shape(given), (math.prod(read_shape(given)),))
