"""Writing results as CSV, a row at a time, so that a run that is killed loses nothing."""

import csv
import io
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiling.harness.columns import BENCH, Format, Row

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

    def __init__(
        self, path: str | os.PathLike[str], form: Format = BENCH, earlier: Sequence[Row] = ()
    ) -> None:
        """`earlier` rows, from the file itself, are written again ahead of the new ones."""
        self._path, self._version, self._earlier = writable_path(path), form.version, earlier
        *leading, last = form.columns
        added = (name for row in earlier for name in row if name not in form.columns)
        self._columns = [*leading, *dict.fromkeys(added), last]
        self._started = False

    def add(self, row: Row) -> None:
        if self._started:
            with self._path.open("ab") as file:
                file.write(self._lines([row]))
            return
        header = _line(["format_version", *self._columns])
        content = header + self._lines([*self._earlier, row])
        if self._earlier:
            _replace(self._path.resolve(), content)
        else:
            self._path.write_bytes(content)
        self._started = True

    def _lines(self, rows: Sequence[Row]) -> bytes:
        return b"".join(
            _line([self._version, *(row.get(name, "") for name in self._columns)]) for row in rows
        )


def _replace(path: Path, content: bytes) -> None:
    """In one step, so that a kill leaves the old file or the new one."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(content)
    shutil.copymode(path, draft)
    draft.replace(path)


def _line(values: Sequence[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(_cell, values))
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    text = " ".join(str(value).split())
    return f"'{text}" if text.startswith(NEEDS_APOSTROPHE) else text
