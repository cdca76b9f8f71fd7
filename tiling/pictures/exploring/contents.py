"""What the explorer's page knows of each launch, within a bounded size."""

import base64
import itertools
import json
import linecache
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from tiling.checker.report import Finding, Report
from tiling.launches import LaunchShape, kernel_name, source_of
from tiling.pictures.cells import Shapes, Sheet, check_shapes
from tiling.pictures.owners_map import BLOCK_COLOURS, MARKS
from tiling.pictures.ownership import DrawnReplay, states_of
from tiling.source import Place, Source
from tiling.tracing.replay import Log

MOST_LAUNCHES = 20
MOST_BLOCKS = 64  # of one launch
MOST_ROWS = 4_000_000  # of all logs; this bounds the time that a page takes to make
MOST_BLOCK_ROWS = 2_000_000
MOST_BYTES = 4_000_000  # of all logs and maps of writers
MOST_MAPPED_CELLS = 2048 * 2048
MOST_STRAYS = 2000

Blocks = Sequence[int | Sequence[int]] | None


@dataclass
class _Budget:
    rows: int
    bytes: int

    def affords(self, packed: dict[str, Any]) -> bool:
        """Pay for something, if there is room for it."""
        size = len(json.dumps(packed))
        if size > self.bytes:
            return False
        self.bytes -= size
        return True


def describe_launches(
    reports: list[Report], blocks: Blocks, shapes: Shapes, skips_absent: bool
) -> dict[str, Any]:
    """With `skips_absent`, a launch that has none of the `blocks` gets the usual ones."""
    by_interest = sorted(range(len(reports)), key=lambda n: not reports[n].faults)
    shown = sorted(by_interest[:MOST_LAUNCHES])
    replays = {n: DrawnReplay(reports[n], shapes) for n in shown if reports[n].ran}
    if replays:
        check_shapes(shapes, [(s.name, s.shape) for each in replays.values() for s in each.sheets])
    launches = []
    for n in shown:
        budget = _Budget(MOST_ROWS // len(shown), MOST_BYTES // len(shown))
        own = _present(blocks, replays[n].shape) if skips_absent and n in replays else blocks
        launches.append({"number": n + 1, **_launch(reports[n], replays.get(n), own, budget)})
    return {
        "launches": launches,
        "total": len(reports),
        "blockColours": [to_hex(colour) for colour in BLOCK_COLOURS],
        "marks": {int(state): mark._asdict() for state, mark in MARKS.items()},
    }


def _present(blocks: Blocks, launch: LaunchShape) -> Blocks:
    present = []
    for block in blocks or ():
        with suppress(ValueError):
            present.append(launch.block_at(launch.block_number(block, "--block")))
    return present or None


def _launch(
    report: Report, replay: DrawnReplay | None, blocks: Blocks, budget: _Budget
) -> dict[str, Any]:
    source = source_of(report.kernel)
    findings = [*report.faults, *report.warnings]
    places = [witness.place for finding in findings for witness in finding.witnesses]
    described: dict[str, Any] = {
        "kernel": kernel_name(report.kernel),
        "scope": source.place.function,
        "ran": bool(replay),
        "faults": [_finding(fault) for fault in report.faults],
        "warnings": [_finding(warning) for warning in report.warnings],
    }
    if replay:
        described |= {
            "grid": replay.shape.grid,
            "block": replay.shape.block,
            "ndim": replay.shape.ndim,
            "arrays": [
                _array(report, sheet, region.space, budget)
                for sheet, region in zip(replay.sheets, replay.regions, strict=True)
            ],
            "logs": _logs(replay, _wanted_blocks(replay.shape, findings, blocks), budget),
            "constants": {name: str(value) for name, value in replay.constants.items()},
        }
        described["steps"] = [
            vars(step) | {"place": _key(step.place), "scope": step.place.function}
            for step in replay.steps
        ]
        places += [step.place for step in replay.steps]
    return described | {"source": _source(source, places)}


def _finding(finding: Finding) -> dict[str, Any]:
    witnesses = [
        {
            "place": _key(witness.place),
            "line": witness.place.line,
            "block": witness.block,
            "thread": witness.thread,
            "does": f"{witness.verb} {witness.subject}".strip(),
            "array": witness.array,
            "index": witness.index and [int(n) for n in witness.index],
        }
        for witness in finding.witnesses
    ]
    return {
        "kind": finding.kind,
        "title": finding.title,
        "message": finding.message,
        "witnesses": witnesses,
        "origins": [_key(origin.place) for origin in finding.origins],
    }


def _array(report: Report, sheet: Sheet, space: str, budget: _Budget) -> dict[str, Any]:
    described = vars(sheet) | {"space": space, "rows": sheet.rows, "size": sheet.size}
    described |= {"isLine": sheet.is_line, "legend": sheet.legend}
    coverage = report.coverage.get(sheet.name) if space == "global" else None
    if coverage is None:
        return described
    described["strays"] = sheet.position(coverage.strays[:MOST_STRAYS]).tolist()
    if sheet.size <= MOST_MAPPED_CELLS:
        writers = {
            "block": pack(coverage.block, "<i4"),
            "thread": pack(coverage.thread, "<i2"),
            "state": pack(states_of(coverage), "u1"),
        }
        if coverage.updates is not None:
            writers["updates"] = pack(coverage.updates, "<f8")
        if budget.affords(writers):
            return described | {"writers": writers}
    return described | {"legend": f"{sheet.legend} It is too large to colour by block.".strip()}


def _wanted_blocks(launch: LaunchShape, findings: list[Finding], blocks: Blocks) -> list[int]:
    """The blocks to record, the most telling first."""

    def numbers(positions: Any) -> Iterator[int]:
        return (launch.block_number(position, "blocks") for position in positions)

    if blocks is not None:
        return list(dict.fromkeys(numbers(blocks)))
    witnessed = [each.block for finding in findings for each in finding.witnesses]
    corners = itertools.product(*((0, width - 1) for width in launch.grid))
    telling = [*numbers(filter(None, witnessed)), 0, launch.blocks - 1, *numbers(corners)]
    middle = numbers([tuple(width // 2 for width in launch.grid)])
    rest = range(launch.blocks) if launch.blocks <= MOST_BLOCKS else middle
    return list(dict.fromkeys([*telling, *rest]))[:MOST_BLOCKS]


def _logs(replay: DrawnReplay, blocks: list[int], budget: _Budget) -> dict[int, Any]:
    """Whole blocks while there is room. Only the first is worth having in part."""
    logs: dict[int, Any] = {}
    for block in blocks:
        most_rows = min(budget.rows, MOST_BLOCK_ROWS)
        while most_rows > 0:
            log = replay.log(block, most_rows=most_rows)
            if logs and not log.is_complete and len(log.step) > most_rows // 2:
                return logs
            if budget.affords(packed := pack_log(replay, log)):
                logs[block] = packed
                budget.rows -= len(log.step)
                break
            if logs:
                return logs
            most_rows = len(log.step) // 4
    return logs


def _source(source: Source, places: list[Place]) -> list[dict[str, Any]]:
    """The kernel's lines, those of the device functions that it calls, and any others that ran."""
    scopes = source.lines()
    for place in sorted(places, key=lambda place: (place.file, place.line)):
        scopes.setdefault((place.file, place.line), place.function)
    return [
        {
            "place": _key(Place(*where, "")),
            "line": where[1],
            "text": linecache.getline(*where).rstrip(),
            "scope": scope,
        }
        for where, scope in scopes.items()
    ]


def _key(place: Place) -> str:
    """Tells lines apart without putting the learner's paths in the page."""
    return f"{zlib.crc32(place.file.encode(errors='replace')):x}:{place.line}"


def pack(column: np.ndarray, dtype: str) -> str:
    return base64.b64encode(zlib.compress(column.astype(dtype).tobytes())).decode()


def pack_log(replay: DrawnReplay, log: Log) -> dict[str, Any]:
    """Indices move in even strides, so each is kept as the change since its step's last."""
    order = np.argsort(log.step, kind="stable")
    is_float = np.array(["float" in step.dtype for step in replay.steps], bool)[log.step]
    numbers = np.where(is_float, 0, log.number)[order]
    is_first = np.diff(log.step[order], prepend=-1) != 0
    changes = np.empty_like(numbers)
    changes[order] = np.where(is_first, numbers, np.diff(numbers, prepend=0))
    return {
        "step": pack(log.step, "<u4"),
        "thread": pack(log.thread, "<u2"),
        "change": pack(changes, "<i8"),
        "detail": pack(_details(replay, log), "<f8"),
        "complete": log.is_complete,
    }


def _details(replay: DrawnReplay, log: Log) -> np.ndarray:
    """A stray's second index, a float variable, or what enters shared memory: NaN if not known."""
    details = np.zeros(len(log.step))
    for n, step in enumerate(replay.steps):
        if step.verb == "strays" and step.axes > 1:
            details[log.step == n] = log.detail[log.step == n]
        elif "float" in step.dtype:
            details[log.step == n] = log.number[log.step == n].view(np.float64)
        elif step.verb in ("writes", "updates") and replay.regions[step.array].space == "shared":
            dtype, rows = replay.regions[step.array].cells.dtype, log.step == n
            details[rows] = np.nan
            if step.verb == "writes" and dtype.kind in "biuf":
                with np.errstate(invalid="ignore"):  # poisoned memory holds NaNs of any kind
                    details[rows] = log.detail[rows].astype(f"u{dtype.itemsize}").view(dtype)
    return details
