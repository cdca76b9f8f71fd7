"""Reading a result file back, also after a spreadsheet has saved it."""

import csv
import math
import os
from pathlib import Path

import pandas as pd

from tiling.harness.columns import BENCH, ORIGINS, PLACES, Format, Row, as_table, gflops
from tiling.harness.spreadsheets import NoHeaderError, NumberReader, decode, records
from tiling.harness.writing import NEEDS_APOSTROPHE

CHOICES = {"origin": ORIGINS, "runs_on": PLACES}
LARGEST_COUNT = 2**53


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The table that `bench` wrote to `path`. Raises ValueError, naming the line, if in doubt."""
    return parse_table(path, Path(path).expanduser().read_bytes(), BENCH)


def parse_table(path: str | os.PathLike[str], content: bytes, form: Format) -> pd.DataFrame:
    """The table in a file's `content`. `path` is for the error messages."""
    try:
        if content.startswith(b"PK\x03\x04"):
            raise ValueError("this is a workbook or an archive. Save the sheet as CSV.")
        lines = records(decode(content), _required(form))
        if lines and form.is_torn(lines[max(lines)]):
            del lines[max(lines)]
        if not lines:
            raise ValueError(
                f"there are no rows under the header. Run `tiling {form.command}` again."
            )
        numbers = NumberReader(
            cell
            for cells in lines.values()
            for name, cell in cells.items()
            if _kind(name, form) is not str
        )
        rows = [_row(line, cells, numbers, form) for line, cells in lines.items()]
    except NoHeaderError as error:
        advice = f"Give a CSV file from `tiling {form.command} --csv`."
        raise NoHeaderError(f"{path}: {error} {advice}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    return as_table(rows, form).drop(columns="format_version")


def _required(form: Format) -> tuple[str, ...]:
    return ("format_version", *form.essential, *form.only_in_files)


def _kind(name: str, form: Format) -> type:
    return int if name == "format_version" else form.columns.get(name, str)


def _row(line: int, cells: dict[str, str], numbers: NumberReader, form: Format) -> Row:
    row: Row = {}
    # The version comes first: it decides whether the other cells can be understood.
    for name in dict.fromkeys([*_required(form), *cells]):
        cell = cells.get(name, "")
        try:
            row[name] = _value(name, cell, numbers, form)
        except ValueError as error:
            raise ValueError(f"line {line}: {name} {cell!r} {error}") from None
    _check_rate(line, row)
    return row


def _value(name: str, cell: str, numbers: NumberReader, form: Format) -> str | float | None:
    kind, required = _kind(name, form), _required(form)
    if name in CHOICES:
        if cell.lower() not in CHOICES[name]:
            raise ValueError(f"must be one of {', '.join(CHOICES[name])}.")
        return cell.lower()
    if kind is str:
        if name in required and not cell:
            raise ValueError("is empty. Fill it in, or delete the row.")
        return cell.removeprefix("'") if cell[1:].startswith(NEEDS_APOSTROPHE) else cell
    number = numbers.read(cell)
    if number is None:
        if name in required and name != "time_ms":
            raise ValueError("is empty. Fill it in, or delete the row.")
        return None
    if not number < LARGEST_COUNT:
        raise ValueError("is too large. Correct it, or delete the row.")
    if kind is int and not number.is_integer():
        raise ValueError("must be a whole number.")
    if number == 0 and name in (*required, "total_ms"):
        raise ValueError("must be above 0. If a spreadsheet rounded it, save more decimals.")
    if name == "format_version" and number > form.version:
        raise ValueError(f"is newer than this release reads ({form.version}). Upgrade the kit.")
    return kind(number)


def _check_rate(line: int, row: Row) -> None:
    """A spreadsheet that expects decimal commas takes 1.234 for 1234. The rate gives that away."""
    if row["time_ms"] and row.get("gflops"):
        implied = gflops(row["size"], row["time_ms"])
        if abs(math.log10(implied / row["gflops"])) > 1:
            raise ValueError(
                f"line {line}: size {row['size']}, time_ms {row['time_ms']:g} and gflops "
                f"{row['gflops']:g} contradict each other. A spreadsheet may have misread the "
                "decimal points: import the original again with '.' as the decimal mark."
            )
