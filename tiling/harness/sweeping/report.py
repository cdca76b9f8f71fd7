"""A sweep as people read it in a terminal."""

import re
from collections.abc import Iterator

import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Table

from tiling.harness.report import figure, plain, uncertainty
from tiling.harness.sweeping.ranking import winners

MOST_ROWS = 20  # of each size


def summary(results: pd.DataFrame) -> Group:
    """The fastest rows, the reasons of those that have no time, and the conclusion."""
    is_measured = (results["origin"] == "measured").any()
    last = "predicted\nms" if is_measured else "bound by"
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for heading in ("n", "kernel", "block", "tile", "grid", "origin", "ms", "spread", last):
        is_name = heading in ("kernel", "origin", "bound by")
        table.add_column(heading, justify="left" if is_name else "right", overflow="fold")
    timed = results.dropna(subset="time_ms")
    for _, rows in timed.groupby("size"):
        for row in rows.nsmallest(MOST_ROWS, "time_ms").to_dict("records"):
            names = [row[name] for name in ("size", "kernel", "block", "tile", "grid", "origin")]
            model = figure(row["predicted_ms"]) if is_measured else row["bound"]
            cells = *names, figure(row["time_ms"]), uncertainty(row), model
            table.add_row(*(plain(str(cell)) for cell in cells))
        table.add_section()
    shown = [table] if table.row_count else []
    return Group(*shown, *map(plain, _notes(results, len(timed) - table.row_count)))


def group_reasons(results: pd.DataFrame) -> list[pd.DataFrame]:
    """The rows that have no time, in groups whose reasons differ only in their numbers."""
    untimed = results[results["time_ms"].isna()]
    gist = [re.sub(r"[\d,]+", "", first_sentence(reason)) for reason in untimed["reason"]]
    return [rows for _, rows in untimed.groupby([untimed["status"], gist], sort=False)]


def first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) ", text, maxsplit=1)[0]


def _notes(results: pd.DataFrame, hidden: int) -> Iterator[str]:
    yield ""
    counts = ", ".join(f"{n} {status}" for status, n in results["status"].value_counts().items())
    yield f"Configurations: {counts}." + f" The slowest {hidden} are not shown." * bool(hidden)
    for rows in group_reasons(results):
        first = rows.iloc[0]
        others = f" (and {len(rows) - 1} like it)" * (len(rows) > 1)
        yield (
            f"{first['status']}: {first['kernel']}, n = {first['size']}, block {first['block']}, "
            f"tile {first['tile']}{others}. {first['reason']}"
        )
    for winner in winners(results):
        yield ""
        yield from re.split(r"\n(?! )", str(winner).replace("\n  ", " "))
