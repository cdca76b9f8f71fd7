"""Options that more than one command can take, and how their text becomes values."""

import re
from pathlib import Path
from typing import Annotated

import typer

Backend = Annotated[
    str,
    typer.Option(metavar="NAME", help="auto, gpu or emulator. TILING_BACKEND decides for auto."),
]
Dtype = Annotated[str, typer.Option(metavar="NAME", help="float32, float64, int32 or int64.")]
Block = Annotated[
    str | None, typer.Option(metavar="WIDTH", help="Threads per block: 16, or 32x8 for x by y.")
]
Tile = Annotated[str | None, typer.Option(metavar="WIDTH", help="Cells per thread.")]
Gpu = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The GPU to predict for, such as a100.",
        show_default="the one in use, or else T4",
    ),
]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the rows here: .png, .svg or .pdf.")
]
TimeLimit = Annotated[
    float, typer.Option(metavar="SECONDS", help="Skip a run that would take longer.")
]
Progress = Annotated[bool, typer.Option(help="Show progress on standard error.")]

INTERRUPTED = 130


def whole_numbers(option: str, text: str, example: str, separators: str = ",") -> list[int]:
    try:
        return [int(part) for part in re.split(f"[{separators}]", text)]
    except ValueError:
        raise ValueError(f"{option} takes whole numbers, as in {example}, not {text!r}.") from None


def width(option: str, text: str | None) -> int | tuple[int, int] | None:
    """16 is square; 32x8 and 32,8 are (x, y)."""
    if text is None:
        return None
    x, *rest = whole_numbers(option, text, "16 or 32x8", separators=",xX")
    if len(rest) > 1:
        raise ValueError(f"{option} takes one width or two, as in 16 or 32x8, not {text!r}.")
    return (x, rest[0]) if rest else x


def listed(given: list[str]) -> list[str]:
    """The items of an option that can be repeated, and can hold several between commas."""
    return [item.strip() for items in given for item in items.split(",")]


def plot_path(plot: Path | None, csv: Path | None) -> Path | None:
    from tiling.pictures.saving import picture_path

    if plot is None:
        return None
    plot = picture_path(plot)
    if csv is not None and csv.expanduser().resolve() == plot.resolve():
        raise ValueError(f"--csv and --plot both name {plot}. Give each a file of its own.")
    return plot


def widths(option: str, given: list[str] | None) -> list[int | tuple[int, int] | None]:
    """8,32x8 is two widths. auto is the default one."""
    return [None if text == "auto" else width(option, text) for text in listed(given or ["auto"])]
