"""Grid, block and tile arithmetic. `x` is the column and `y` the row."""

import html
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiling.limits import MAX_GRID, MAX_THREADS_PER_BLOCK
from tiling.wording import counted

Pair = tuple[int, int]
Widths = int | Sequence[int]  # one width for a square, or (x, y)


@dataclass(frozen=True)
class Plan:
    """How a launch divides a matrix of `shape` (rows, cols) when each thread computes one tile.

    `grid`, `block` and `tile` are (x, y). Print a plan to have it explained.
    """

    shape: Pair
    grid: Pair
    block: Pair
    tile: Pair

    @property
    def patch(self) -> Pair:
        """The cells that one block spans, as (x, y)."""
        return _times(self.block, self.tile)

    @property
    def smallest_grid(self) -> Pair:
        """The fewest blocks that cover the matrix. A launch needs at least one."""
        x, y = _divide_up(self._extent, self.patch)
        return max(x, 1), max(y, 1)

    @property
    def threads(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)

    @property
    def idle_threads(self) -> int:
        """The threads whose tile lies wholly outside the matrix."""
        return self.threads - self._working_threads

    @property
    def partial_tiles(self) -> int:
        """The tiles that hang over an edge of the matrix and must be clipped."""
        x, y = self._covered
        return self._working_threads - (x // self.tile[0]) * (y // self.tile[1])

    @property
    def uncovered_cells(self) -> int:
        """How many cells belong to no thread."""
        return math.prod(self.shape) - math.prod(self._covered)

    @property
    def uncovered_rows(self) -> range:
        return range(self._covered[1], self.shape[0])

    @property
    def uncovered_cols(self) -> range:
        return range(self._covered[0], self.shape[1])

    @property
    def _extent(self) -> Pair:
        rows, cols = self.shape
        return cols, rows

    @property
    def _covered(self) -> Pair:
        x, y = map(min, self._extent, _times(self.grid, self.patch))
        return x, y

    @property
    def _working_threads(self) -> int:
        return math.prod(_divide_up(self._covered, self.tile))

    def __str__(self) -> str:
        return "\n".join(_explain(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        heading, *points = map(html.escape, _explain(self))
        return f"<p>{heading}</p><ul>{''.join(f'<li>{point}</li>' for point in points)}</ul>"


def plan(
    shape: Sequence[int], block: Widths = 16, tile: Widths = 1, grid: Widths | None = None
) -> Plan:
    """Work out the launch that gives each thread one tile of a (rows, cols) matrix.

    A width is an int, for a square, or (x, y). The default grid is the smallest that covers the
    matrix. A grid that is too small is explained, not refused.
    """
    shape, block, tile = read_shape(shape), read_block(block), read_widths("tile", tile)
    if grid is None:
        grid = Plan(shape, (1, 1), block, tile).smallest_grid
    return Plan(shape, read_widths("grid", grid), block, tile)


def read_shape(given: Any) -> Pair:
    try:
        rows, cols = map(_whole_number, given)
    except (TypeError, ValueError):
        raise TypeError(
            f"shape={given!r} must be two whole numbers, (rows, cols), such as c.shape."
        ) from None
    if rows < 0 or cols < 0:
        raise ValueError(f"shape={given!r} is negative. Give (rows, cols), each 0 or more.")
    return rows, cols


def read_widths(name: str, given: Any) -> Pair:
    """Turn an int or a pair into (x, y), or raise an error that names the option."""
    is_sequence = isinstance(given, tuple | list) or getattr(given, "ndim", 0) == 1
    widths = list(given) if is_sequence else [given, given]
    if len(widths) != 2:
        raise ValueError(f"{name}={given!r} must be one width, for a square, or two, as (x, y).")
    try:
        x, y = map(_whole_number, widths)
    except TypeError:
        raise TypeError(
            f"{name}={given!r} must be a whole number (an int), or two as (x, y). "
            "Note that / gives a float: round up with (n + width - 1) // width."
        ) from None
    if x < 1 or y < 1:
        raise ValueError(f"{name}={given!r} must be positive. Give each width as at least 1.")
    return x, y


def read_block(given: Any) -> Pair:
    x, y = read_widths("block", given)
    if x * y > MAX_THREADS_PER_BLOCK:
        raise ValueError(
            f"block={given!r} has {x} x {y} = {x * y} threads, but a block holds at most "
            f"{MAX_THREADS_PER_BLOCK}. Use a smaller block, such as (16, 16) or (32, 32)."
        )
    return x, y


def spell_uncovered(rows: range, cols: range) -> str:
    """Name the strips that a grid misses, as in "rows 8 to 9 and column 4"."""
    return " and ".join(
        f"{noun} {span[0]}" if span[0] == span[-1] else f"{noun}s {span[0]} to {span[-1]}"
        for noun, span in (("row", rows), ("column", cols))
        if span
    )


def _explain(launch: Plan) -> list[str]:
    rows, cols = launch.shape
    lines = [
        f"A matrix of {counted(rows, 'row')} and {counted(cols, 'column')}, with "
        f"grid={launch.grid}, block={launch.block} and tile={launch.tile}, each as (x, y).",
        f"A thread computes {_area(launch.tile)}, so a block of "
        f"{counted(math.prod(launch.block), 'thread')} spans {_area(launch.patch)}.",
        f"The smallest grid that covers the matrix is {launch.smallest_grid}"
        + (f": {_derive_grid(launch)}, rounded up." if rows and cols else ", since it is empty."),
        f"Idle threads, which start outside the matrix: {launch.idle_threads:,} of "
        f"{launch.threads:,} ({100 * launch.idle_threads / launch.threads:.3g}%).",
        f"Partial tiles, which must be clipped at an edge: {launch.partial_tiles:,}.",
    ]
    if launch.uncovered_cells:
        where = spell_uncovered(launch.uncovered_rows, launch.uncovered_cols)
        lines.append(
            f"Uncovered cells, which no thread computes: {launch.uncovered_cells:,}, in {where}. "
            f"Use grid={launch.smallest_grid}."
        )
    else:
        lines.append("Uncovered cells: 0. Every cell belongs to exactly one thread.")
    lines += [
        f"A GPU would refuse this grid: it allows at most {limit:,} blocks along {axis}."
        for axis, blocks, limit in zip("xy", launch.grid, MAX_GRID, strict=False)
        if blocks > limit
    ]
    return lines


def _derive_grid(launch: Plan) -> str:
    (rows, cols), (width, height) = launch.shape, launch.patch
    return f"{counted(cols, 'column')} / {width:,} and {counted(rows, 'row')} / {height:,}"


def _area(widths: Pair) -> str:
    return f"{counted(widths[1], 'row')} by {counted(widths[0], 'column')}"


def _whole_number(given: Any) -> int:
    if isinstance(given, bool):
        raise TypeError("True and False are not widths.")
    return operator.index(given)


def _times(first: Pair, second: Pair) -> Pair:
    return first[0] * second[0], first[1] * second[1]


def _divide_up(cells: Pair, widths: Pair) -> Pair:
    x, y = ((n + width - 1) // width for n, width in zip(cells, widths, strict=True))
    return x, y
