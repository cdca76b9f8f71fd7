"""The look that all figures share. Nothing here touches pyplot or the user's rcParams."""

import io
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette for colour-blind readers, less its faint yellow, then three of Tol's.
COLOURS = (
    *("#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
MARKERS = "osD^vP<X>*"
MUTED = "#555555"
LINE_STYLES = {"measured": "solid", "emulated": "dotted", "predicted": "dashed"}


class Picture(Figure):
    """A figure that pyplot does not know of, so that only a cell's result displays it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_picture(width: float = 9.0, height: float = 5.0) -> Picture:
    return Picture(figsize=(width, height), dpi=110, layout="constrained", facecolor="white")


def literal(text: str) -> str:
    """Text from a user or a file, kept from being read as mathematics."""
    return text.replace("$", r"\$")


def add_headline(figure: Figure, finding: str, footnote: str = "") -> None:
    """State the finding above the figure, and how to read it below."""
    inches = figure.get_figwidth()
    figure.suptitle(_wrap(finding, 9 * inches), x=0.01, ha="left", size=13, weight="bold")
    if footnote:
        figure.supxlabel(_wrap(footnote, 14 * inches), x=0.01, ha="left", size=9, color=MUTED)


def _wrap(text: str, characters: float) -> str:
    return literal("\n".join(textwrap.fill(line, int(characters)) for line in text.splitlines()))


def label_axes(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e5e5e5")
    axes.set_axisbelow(True)
