"""A result table as people read it in a terminal."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tiling.harness.benchmark import STOPPING_RULE
from tiling.harness.overtaking import crossovers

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
            cells = [_figure(column, row[column]) for column in HEADINGS]
            cells[0] = cells[0] or row["status"]
            table.add_row(*map(_plain, [str(row["size"]), row["method"], row["origin"], *cells]))
        table.add_section()
    return Group(table, Text(), *map(_plain, _notes(results)))


def _plain(text: str) -> Text:
    """Text from a file must act neither as markup nor as a terminal's escape sequence."""
    return Text("".join(letter if letter.isprintable() else " " for letter in text))


def _figure(column: str, value: float) -> str:
    if math.isnan(value):
        return ""
    if column == "spread":
        return f"{value:.0%}"
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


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
    yield from map(str, crossovers(results))
