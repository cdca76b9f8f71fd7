"""Picking the rows that a figure of one size shows."""

import pandas as pd


def at_size(rows: pd.DataFrame, size: int | None) -> pd.DataFrame:
    """By default, the largest size that has a time."""
    if rows.empty:
        raise ValueError("The table has no rows of a GPU kernel, so there is nothing to draw.")
    if size is None:
        timed = rows.dropna(subset="time_ms")
        size = (rows if timed.empty else timed)["size"].max()
    if size not in set(rows["size"]):
        sizes = ", ".join(map(str, sorted(rows["size"].unique())))
        raise ValueError(f"The table has no rows at size={size!r}. Choose from {sizes}.")
    return rows[rows["size"] == size]
