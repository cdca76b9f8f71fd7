"""Bars along a time axis, shared by the timeline and the picture of the workers."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from tiling.pictures import style

WAITING: dict[str, Any] = {"facecolor": "white", "edgecolor": "#999999", "hatch": "////"}
_CHARACTERS_ACROSS = 135  # of a label's font, along the whole axis
_THINNEST = 0.002  # of the axis


def solid(colour: str) -> dict[str, Any]:
    return {"facecolor": colour, "edgecolor": "white"}


def legend_entry(label: str, look: dict[str, Any]) -> Patch:
    return Patch(label=label, **look)


def add_legend(axes: Axes, entries: list[Artist]) -> None:
    axes.legend(handles=entries, ncols=6, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)


def draw_bars(
    axes: Axes,
    bars: list[tuple[float, float, str]],
    rows: tuple[float, float],
    look: dict[str, Any],
) -> None:
    """Each bar is (start, end, label), and `rows` is their top and height. Set xlim first.

    A bar too short to see is widened, and a label that does not fit is left out.
    """
    whole, (top, height) = axes.get_xlim()[1], rows
    extents = [(start, max(end - start, _THINNEST * whole)) for start, end, _ in bars]
    edges = [0.6 if width > 3 * _THINNEST * whole or "hatch" in look else 0 for _, width in extents]
    axes.broken_barh(extents, rows, linewidth=edges, **look)
    red, green, blue = to_rgb(look["facecolor"])
    ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.55 else "white"
    backing = {"facecolor": "white", "linewidth": 0, "pad": 1} if "hatch" in look else None
    for start, end, label in bars:
        fits = len(label) + 1 <= _CHARACTERS_ACROSS * (end - start) / whole
        if label and fits and height >= 0.25:
            place = ((start + end) / 2, top + height / 2)
            text = style.literal(label)
            axes.text(*place, text, ha="center", va="center", size=8, color=ink, bbox=backing)


def label_lanes(axes: Axes, names: list[str], end: float, x: str) -> None:
    """Lane n is centred on y = n, with the first on top."""
    style.label_axes(axes, x, "")
    axes.grid(visible=False, axis="y")
    axes.set(xlim=(0, 1.01 * end or 1), ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(axis="y", length=0)
