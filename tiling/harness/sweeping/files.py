"""A sweep's columns, and its CSV file, from which a killed sweep carries on."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from tiling.harness.columns import Format, Row
from tiling.harness.reading import parse_table
from tiling.harness.spreadsheets import decode
from tiling.harness.sweeping import identity


def _is_torn(cells: Mapping[str, str]) -> bool:
    """A spreadsheet saves a half-written line as a row that ends early."""
    has_id = re.fullmatch(identity.PATTERN, cells.get("sweep_id", ""))
    return cells.get("format_version", "").isdigit() and not has_id


SWEEP = Format(
    "sweep",
    version=1,
    columns={
        "configuration": int,
        "size": int,
        "kernel": str,
        "block": str,
        "tile": str,
        "grid": str,
        "origin": str,
        "time_ms": float,
        "low_ms": float,
        "high_ms": float,
        "spread": float,
        "repeats": int,
        "gflops": float,
        "total_ms": float,
        "status": str,
        "reason": str,
        "verified": str,
        "device": str,
        "dtype": str,
        "predicted_ms": float,
        "predicted_for": str,
        "bound": str,
        "terms": str,
        "occupancy": float,
        "sectors_per_load": float,
        "advice": str,
        "machine": str,
        "versions": str,
        "sweep_id": str,  # last, so that a line that has it is whole
    },
    essential=("configuration", "size", "kernel", "block", "tile", "origin", "time_ms", "status"),
    only_in_files=("sweep_id",),
    is_torn=_is_torn,
)
_HEADER = ",".join(["format_version", *SWEEP.columns]).encode() + b"\n"
_OUR_HEADER = re.compile(rb"format_version,configuration,[^\r\n]*,sweep_id\r?\n")
_WHOLE_LINE = re.compile(rf',"?{identity.PATTERN}"?\s*\Z'.encode())


def read_sweep(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The table that `sweep` wrote to `path`, less a last line that a kill cut short."""
    return parse_table(path, _whole_lines(Path(path).expanduser().read_bytes()), SWEEP)


def is_sweep(path: str | os.PathLike[str]) -> bool:
    """Whether a result file is a sweep's, rather than a benchmark's."""
    return bool(re.search(identity.PATTERN, decode(Path(path).expanduser().read_bytes())))


def finished_rows(path: str | os.PathLike[str], sweep_id: str, count: int) -> dict[int, Row]:
    """By number, the rows that need not be run again. Raises ValueError for any other file."""
    file = Path(path).expanduser()
    content = _whole_lines(file.read_bytes()) if file.is_file() else b""
    if _HEADER.startswith(content):
        return {}
    advice = "It is unchanged. Give another file name, or delete it to start again."
    try:
        table = parse_table(path, content, SWEEP)
    except ValueError as error:
        raise ValueError(f"Cannot resume from {error} {advice}") from None
    if set(table["sweep_id"]) != {sweep_id} or table["configuration"].max() > count:
        sizes, kernels = (", ".join(map(str, table[name].unique())) for name in ("size", "kernel"))
        raise ValueError(
            f"{path} holds another sweep ({kernels} at n = {sizes}, {table['origin'][0]} on "
            f"{table['device'][0]}): its options, its kernels' code, the GPU or the kit's version "
            f"differ from this one's. {advice}"
        )
    # What failed or was skipped may work now, with more free memory or a longer time limit.
    has_time = (table["status"] == "ok") & table["time_ms"].notna()
    rows = table[has_time | table["status"].isin(["illegal", "wrong"])].to_dict("records")
    return {row["configuration"]: {str(name): row[name] for name in row} for row in rows}


def _whole_lines(content: bytes) -> bytes:
    """A last line that lacks its newline may be whole: some spreadsheets save it so."""
    head, newline, last = content.rpartition(b"\n")
    is_torn = _OUR_HEADER.match(content) and not _WHOLE_LINE.search(last)
    return head + newline if is_torn else content
