"""Faults of ordering. They follow from the calls alone, never from what finished first."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from tiling.checker.findings import Finding, Witness
from tiling.device.activity import Call, Kind
from tiling.source import Place
from tiling.tracking.footprints import Footprint
from tiling.tracking.operations import Operation
from tiling.tracking.uses import Use, exact_uses


class Hazards:
    def __init__(self) -> None:
        self._findings: dict[Any, Finding] = {}
        self._exact: dict[Operation, list[Use]] = {}
        self._in_flight: dict[Operation, Use] = {}
        self._checksums: dict[Operation, int] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    def issue(self, operation: Operation, concurrent: Iterable[Operation]) -> None:
        for earlier in concurrent:
            key = ("stream-race", frozenset((earlier.place, operation.place)))
            # Two kernels may be given one array and yet keep to different parts of it.
            if key not in self._findings and _clash(earlier.uses, operation.uses):
                clash = _clash(self._exact_uses(earlier), self._exact_uses(operation))
                if clash:
                    self._findings[key] = _stream_race(earlier, operation, *clash)
        for use in operation.uses:
            if use.is_on_host:
                self._take_off(operation, use)

    def retire(self, operations: Iterable[Operation], place: Place) -> None:
        for operation in operations:
            self._compare_checksum(operation, place)
            self._in_flight.pop(operation, None)
            self._exact.pop(operation, None)

    def host_touches(self, call: Call, place: Place) -> None:
        assert call.target is not None
        footprint, writes = Footprint.of(call.target), call.kind is Kind.HOST_WRITES
        for copy, use in self._in_flight.items():
            if (writes or use.writes) and footprint.meets(use.footprint):
                self._checksums.pop(copy, None)
                self._too_early(copy, place, "writes it" if writes else "reads it")

    def _take_off(self, copy: Operation, use: Use) -> None:
        for earlier, other in self._in_flight.items():
            if use.footprint.meets(other.footprint):
                self._compare_checksum(earlier, copy.place)
        if not copy.call.is_awaited:
            is_landing = any(
                o.writes and o.footprint.meets(use.footprint) for o in self._in_flight.values()
            )
            self._in_flight[copy] = use
            if not use.writes and not is_landing:
                self._checksums[copy] = _checksum(use)

    def _compare_checksum(self, copy: Operation, place: Place) -> None:
        """This catches the writes that no pinned array reports, such as those from C code."""
        if copy in self._checksums and self._checksums.pop(copy) != _checksum(
            self._in_flight[copy]
        ):
            self._too_early(copy, place, "has changed it before this line")

    def _too_early(self, copy: Operation, place: Place, deed: str) -> None:
        verb = "fills" if copy.call.kind is Kind.TO_HOST else "sends"
        finding = Finding(
            "host-buffer-in-flight",
            "Pinned buffer used while its copy is in flight",
            "A pinned copy on a stream returns at once. The host has not waited for it, so the "
            "copy may not be over.",
            f"Before line {place.line}, wait with .synchronize() on {copy.stream_name}, or on an "
            f"event recorded after line {copy.place.line}. Or take turns between two buffers.",
            (
                Witness(copy.place, verb=f"{copy.stream_name} {verb} the buffer"),
                Witness(place, verb=f"the host {deed}"),
            ),
        )
        self._findings.setdefault((finding.kind, copy.place, place), finding)

    def _exact_uses(self, operation: Operation) -> list[Use]:
        if operation.call.launch is None:
            return operation.uses
        if operation not in self._exact:
            self._exact[operation] = exact_uses(operation.call.launch)
        return self._exact[operation]


def _clash(firsts: list[Use], seconds: list[Use]) -> tuple[Use, Use] | None:
    pairs = ((first, second) for first in firsts for second in seconds)
    return next(
        ((a, b) for a, b in pairs if (a.writes or b.writes) and a.footprint.meets(b.footprint)),
        None,
    )


def _checksum(use: Use) -> int:
    return zlib.crc32(np.asarray(use.memory.owner).ravel(order="K").view(np.uint8).data)


def _stream_race(earlier: Operation, later: Operation, first: Use, second: Use) -> Finding:
    def witness(operation: Operation, use: Use) -> Witness:
        deed = f"{operation.stream_name} {'writes' if use.writes else 'reads'}"
        how = f"`{use.name}` in {operation.label}" if use.name else f"it in a {operation.label}"
        return Witness(operation.place, verb=deed, subject=how, array=use.name or None)

    return Finding(
        "stream-race",
        f"Two streams race on one {'pinned' if first.is_on_host else 'device'} buffer",
        f"Nothing makes {later.stream_name} wait for {earlier.stream_name}, so either may come "
        "first. A buffer that has been handed out again counts as the same buffer.",
        f"After line {earlier.place.line}, call event.record() on {earlier.stream_name}; before "
        f"line {later.place.line}, call event.wait() with {later.stream_name}. Or use one stream.",
        (witness(earlier, first), witness(later, second)),
        first.name or second.name or None,
    )
