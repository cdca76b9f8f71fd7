"""Options that more than one command can take, and how their text becomes values."""

import re
from typing import Annotated

import typer

Backend = Annotated[
    str,
    typer.Option(metavar="NAME", help="auto, gpu or emulator. TILING_BACKEND decides for auto."),
]
Dtype = Annotated[str, typer.Option(metavar="NAME", help="float32, float64, int32 or int64.")]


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
