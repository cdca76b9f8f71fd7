"""A result table as people read it in a terminal."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tiling.harness.overtaking import crossovers
from tiling.harness.predicting import model_errors
from tiling.harness.stopping import STOPPING_RULE

EMULATED_CAVEAT = (
    "Emulated times are the emulator's own, on the CPU. They say nothing of a GPU's speed."
)
HEADINGS = {
    "time_ms": "compute\nms",
    "spread": "spread",
    "gflops": "GFLOP/s",
    "copy_in_ms": "copy in\nms",
    "copy_out_ms": "copy out\nms",
    "total_ms": "total\nms",
}


def summary(results: pd.DataFrame) -> Group:
    """The times, then what a reader needs to judge them."""
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for heading in ("n", "method", "origin", *HEADINGS.values()):
        is_name = heading in ("method", "origin")
        table.add_column(heading, justify="left" if is_name else "right", overflow="fold")
    for _, rows in results.groupby("size"):
        for row in rows.to_dict("records"):
            cells = [
                uncertainty(row) if name == "spread" else figure(row[name]) for name in HEADINGS
            ]
            cells[0] = cells[0] or row["status"]
            table.add_row(*map(plain, [str(row["size"]), row["method"], row["origin"], *cells]))
        table.add_section()
    return Group(table, Text(), *map(plain, _notes(results)))


def plain(text: str) -> Text:
    """Text from a file must act neither as markup nor as a terminal's escape sequence."""
    return Text("".join(letter if letter.isprintable() else " " for letter in text))


def figure(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return ""
    return np.format_float_positional(value, precision=digits, fractional=False, trim="-")


def uncertainty(row: Mapping[Any, Any]) -> str:
    """The range of a prediction, or the spread of repeats."""
    if not math.isnan(row["low_ms"]):
        return f"{figure(row['low_ms'], 2)}-{figure(row['high_ms'], 2)}"
    return "" if math.isnan(row["spread"]) else f"{row['spread']:.0%}"


def _notes(results: pd.DataFrame) -> Iterator[str]:
    for row in results[results["reason"] != ""].to_dict("records"):
        yield f"{row['method']} at n = {row['size']}, {row['status']}: {row['reason']}"
    for dtype, machine in results[["dtype", "machine"]].drop_duplicates().to_numpy():
        yield f"{dtype} on {machine}."
    for row in (
        results[results["block"] != ""]
        .drop_duplicates(["method", "block", "tile"])
        .to_dict("records")
    ):
        yield f"{row['method']}: block {row['block']}, tile {row['tile']}, on {row['device']}."
    compiled = results.dropna(subset="compile_ms").drop_duplicates("method").to_dict("records")
    if compiled:
        costs = (
            f"{row['method']} {row['compile_ms']:.0f} ms ({row['origin']})" for row in compiled
        )
        yield f"Compiling, paid once and not in the table: {', '.join(costs)}."
    if results["time_ms"].notna().any():
        yield f"Every timed product was verified first. {STOPPING_RULE}"
    if (results["origin"] == "emulated").any():
        yield EMULATED_CAVEAT
    if predicted_for := ", ".join(results.query("origin == 'predicted'")["device"].unique()):
        yield (
            f"Predicted rows come from the model of the {predicted_for}. "
            "Their spread is the range, in ms, where the kernel's real time probably lies."
        )
    if not (errors := model_errors(results)).empty:
        yield (
            f"The model misses the measured times by a factor of {errors['miss'].median():.2f} "
            f"at the median, and {errors['miss'].max():.2f} at most."
        )
    yield from map(str, crossovers(results))
