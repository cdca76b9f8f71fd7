"""Writing on each part of an output whose it is, where there is room."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from tiling.pictures import style
from tiling.pictures.cells import Window
from tiling.pictures.ownership import Cells, Ownership, State

_MOST_LABELS = 150
_SMALLEST_FONT, _LARGEST_FONT = 6.5, 11


class _Label(NamedTuple):
    size: float  # the largest font that fits
    row: float
    col: float
    text: str
    is_outside: bool


def label_owners(
    axes: Axes, owners: Ownership, window: Window, cells: Cells, cell_points: float
) -> None:
    """Name each thread with its block, or else each thread, or else each block."""
    threads = cells.block * owners.launch.threads_per_block + cells.thread
    for groups, letters in ((threads, "bt"), (threads, "t"), (cells.block, "b")):
        # The edge of the array cuts a group in two, so that no label is struck through.
        pieces = 2 * groups + (cells.state != State.WRITTEN)
        pieces[(cells.block < 0) | (cells.state >= State.WRONG)] = -1
        found: dict[int, list[_Label]] = {}
        for corner in _rectangles(pieces):
            label = _label(owners, cells, corner, letters, cell_points)
            found.setdefault(groups[corner[:2]], []).append(label)

        legible = [label for labels in found.values() for label in _worth_writing(labels)]
        if 2 * len(legible) > len(found):
            common = float(np.median([label.size for label in legible]))
            for size, row, col, text, is_outside in legible:
                look: Any = {"ha": "center", "va": "center", "size": min(size, common)}
                look |= {"color": style.MUTED if is_outside else "black", "in_layout": False}
                if letters == "b":  # it lies on top of its threads' outlines
                    look["bbox"] = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
                axes.text(window.cols[0] + col, window.rows[0] + row, text, **look)
            return


def _worth_writing(labels: list[_Label]) -> list[_Label]:
    """Those of one group that can be read: all that are inside the array, or else the largest."""
    legible = sorted(label for label in labels if label.size >= _SMALLEST_FONT)
    return [label for label in legible if not label.is_outside] or legible[-1:]


def _label(
    owners: Ownership, cells: Cells, rectangle: tuple[int, ...], letters: str, cell_points: float
) -> _Label:
    top, left, height, width = rectangle
    launch = owners.launch
    names = {
        "b": launch.spell(launch.block_at(cells.block[top, left])),
        "t": launch.spell(launch.thread_at(cells.thread[top, left])),
    }
    lines = [letter + names[letter].strip("()").replace(" ", "") for letter in letters]
    room = min(width / (0.68 * max(map(len, lines))), height / (1.35 * len(lines)))
    return _Label(
        min(cell_points * room, _LARGEST_FONT),
        top + (height - 1) / 2,
        left + (width - 1) / 2,
        "\n".join(lines),
        cells.state[top, left] != State.WRITTEN,
    )


def _rectangles(groups: np.ndarray) -> list[tuple[int, int, int, int]]:
    """The top, left, height and width from each corner of a group, unless there are too many."""
    padded = np.pad(groups, 1, constant_values=-1)
    is_corner = (groups >= 0) & (groups != padded[:-2, 1:-1]) & (groups != padded[1:-1, :-2])
    if is_corner.sum() > _MOST_LABELS:
        return []
    found = []
    for top, left in np.argwhere(is_corner).tolist():
        same = padded[top + 1 :, left + 1 :] == groups[top, left]
        width = int(same[0].argmin())
        found.append((top, left, int(same[:, :width].all(axis=1).argmin()), width))
    return found
