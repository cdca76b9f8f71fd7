"""What a timeline keeps of each call, and the bars that it draws."""

from dataclasses import dataclass, field

from tiling.device.activity import Call, Kind
from tiling.device.ordering import Ticket
from tiling.source import Place
from tiling.tracking.uses import Use

HOST, TO_DEVICE, TO_HOST, KERNELS = "host", "to device", "to host", "kernels"
LANES = {
    Kind.TO_DEVICE: TO_DEVICE,
    Kind.TO_HOST: TO_HOST,
    Kind.WITHIN_DEVICE: KERNELS,
    Kind.LAUNCH: KERNELS,
}
_COPIES = {
    Kind.TO_DEVICE: "copy to the device",
    Kind.TO_HOST: "copy to the host",
    Kind.WITHIN_DEVICE: "copy within the device",
}


@dataclass(frozen=True)
class Span:
    """A bar on a lane. Streams are numbered as they first appear, and 0 is the default stream."""

    lane: str
    label: str
    stream: int | None
    start_ms: float
    end_ms: float
    place: Place
    is_wait: bool = False


@dataclass(eq=False, kw_only=True)
class Operation(Ticket):
    """A call. `before` is what it directly follows, and `awaited` what the host waits for in it."""

    stream: int
    call: Call
    place: Place
    uses: list[Use] = field(default_factory=list)
    before: list["Operation"] = field(default_factory=list)
    awaited: list["Operation"] = field(default_factory=list)
    share: float = 1.0  # of its lane; a small kernel leaves multiprocessors free
    issued_ms: float = 0.0
    start_ms: float = 0.0
    end_ms: float = 0.0

    @property
    def lane(self) -> str | None:
        return LANES.get(self.call.kind)

    @property
    def label(self) -> str:
        if self.call.launch is not None:
            return str(self.call.launch.kernel.py_func.__name__)
        return _COPIES.get(self.call.kind, "wait")

    @property
    def is_pageable(self) -> bool:
        return self.call.kind in (Kind.TO_DEVICE, Kind.TO_HOST) and not self.call.is_pinned

    @property
    def stream_name(self) -> str:
        return f"stream {self.stream}" if self.stream else "the default stream"

    def span(self) -> Span:
        assert self.lane is not None
        return Span(self.lane, self.label, self.stream, self.start_ms, self.end_ms, self.place)
