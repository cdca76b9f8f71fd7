"""The columns of a result table, which are also those of its CSV file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

Row = dict[str, Any]

COLUMNS: dict[str, type] = {
    "size": int,
    "method": str,
    "origin": str,
    "time_ms": float,
    "spread": float,
    "gflops": float,
    "copy_in_ms": float,
    "copy_out_ms": float,
    "total_ms": float,
    "compile_ms": float,
    "repeats": int,
    "status": str,
    "reason": str,
    "dtype": str,
    "grid": str,
    "block": str,
    "tile": str,
    "runs_on": str,
    "device": str,
    "machine": str,
    "versions": str,
    "low_ms": float,
    "high_ms": float,
    "bound": str,
}

ESSENTIAL = ("size", "method", "origin", "runs_on", "time_ms")
ORIGINS = ("measured", "emulated", "predicted")
PLACES = ("cpu", "gpu", "emulator")

# Rows that agree in these columns differ only in size: they make one line of a plot.
SERIES = ["method", "origin", "runs_on", "device", "dtype"]


@dataclass(frozen=True)
class Format:
    """One kind of result table, and of CSV file."""

    command: str  # the one that writes it
    # Raise this only when a column changes its meaning. Adding one leaves older readers working.
    version: int
    columns: Mapping[str, type]
    essential: tuple[str, ...]
    only_in_files: tuple[str, ...] = ()  # essential in a file, though a table can do without
    # Whether a file's last row, given as its cells, is one that a kill cut short.
    is_torn: Callable[[Mapping[str, str]], bool] = lambda cells: False


BENCH = Format("bench", 1, COLUMNS, ESSENTIAL)


def as_table(rows: Iterable[Mapping[Any, Any]], form: Format = BENCH) -> pd.DataFrame:
    """Rows as a DataFrame with every column. What a row lacks is NaN, 0 or an empty string."""
    table = pd.DataFrame(list(rows))
    table = table.reindex(columns=list(dict.fromkeys([*form.columns, *table])))
    for name, kind in form.columns.items():
        blank = kind("nan") if kind is float else kind()
        cells = [blank if pd.isna(cell) else cell for cell in table[name]]
        table[name] = pd.Series(cells, dtype="int64" if kind is int else kind)
    return table


def completed(results: pd.DataFrame, form: Format = BENCH) -> pd.DataFrame:
    """A table that a user may have trimmed or added rows to, with its gaps filled in."""
    if missing := [name for name in form.essential if name not in results]:
        raise ValueError(
            f"The table lacks {', '.join(missing)}. Give one from tiling.{form.command}."
        )
    return as_table(results.to_dict("records"), form)


def gflops(size: int, time_ms: float) -> float:
    """The rate of an n x n product, which takes n**3 multiplications and as many additions."""
    return 2 * size**3 / time_ms / 1e6


def timed_series(results: pd.DataFrame) -> list[tuple[Row, pd.DataFrame]]:
    """Each series that has times: its SERIES columns, and its time_ms and total_ms by size."""
    return [
        (
            dict(zip(SERIES, key, strict=True)),
            rows.groupby("size")[["time_ms", "total_ms"]].median(),
        )
        for key, rows in results.dropna(subset="time_ms").groupby(SERIES, sort=False)
    ]
