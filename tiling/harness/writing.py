"""Writing results as CSV, a row at a time, so that a run that is killed loses nothing."""

import csv
import math
import os
from pathlib import Path
from typing import Any

from tiling.harness.columns import COLUMNS, FORMAT_VERSION, Row

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
NEEDS_APOSTROPHE = ("=", "+", "-", "@", "'")


def writable_path(given: str | os.PathLike[str]) -> Path:
    """The path of an output file, or ValueError. A file that is there is left as it is."""
    path = Path(given).expanduser()
    try:
        if path.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder. Add a file name.")
        if not path.parent.is_dir():
            raise ValueError(
                f"Cannot write {path}: there is no folder {path.parent}. Create it first."
            )
        existed = path.exists()
        path.open("a").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise ValueError(
            f"Cannot write {path}: {error.strerror}. "
            "Choose another path, or close the program that has the file open."
        ) from None
    return path


class RowWriter:
    """Checks its path at once, but replaces the file only when there is a row to put in it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = writable_path(path)
        self._started = False

    def add(self, row: Row) -> None:
        with self._path.open("a" if self._started else "w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not self._started:
                writer.writerow(["format_version", *COLUMNS])
            writer.writerow([FORMAT_VERSION, *(_cell(row.get(name, "")) for name in COLUMNS)])
        self._started = True


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    text = " ".join(str(value).split())
    return f"'{text}" if text.startswith(NEEDS_APOSTROPHE) else text
