"""Copies between host and device, which wait or do not wait as CUDA's do."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tiling.device.activity import Call, Kind, Memory, announced, copy_is_awaited
from tiling.device.emulated import jobs
from tiling.device.emulated.pinning import is_pinned
from tiling.device.emulated.streams import number_of
from tiling.emulator.protocol import POISON_BYTE
from tiling.emulator.regions import byte_bounds


@dataclass(eq=False)
class _InFlight:
    """An asynchronous copy's use of pinned memory, until the host has waited for it."""

    host: np.ndarray
    arrived: np.ndarray | None = None  # a copy to the host, held back


_uploads: list[_InFlight] = []
_downloads: list[_InFlight] = []


def copy(kind: Kind, source: np.ndarray, target: np.ndarray, stream: Any) -> None:
    """`source` must broadcast to `target`."""
    number = number_of(stream)
    source, target = source.view(np.ndarray), target.view(np.ndarray)
    host = {Kind.TO_DEVICE: source, Kind.TO_HOST: target}.get(kind)
    pinned = host is not None and host.flags.forc and is_pinned(host)
    awaited = copy_is_awaited(kind, bool(stream), pinned)
    job = jobs.Job(stream=number, work=lambda: target.__setitem__(..., source))
    with announced(
        lambda: Call(kind, number, Memory.of(source), Memory.of(target), pinned, awaited)
    ):
        if pinned and kind is Kind.TO_DEVICE:
            _upload(job, source, target)
        elif pinned:
            _download(job, source, target)
        if awaited or (host is not None and not pinned):
            jobs.run_now(job, awaited)
        else:
            jobs.submit(job)


def _upload(job: jobs.Job, host: np.ndarray, device: np.ndarray) -> None:
    flight, earlier = _InFlight(host), _overlapping(_downloads, host)

    def work() -> None:
        source = host.copy(order="K") if earlier else host
        for download in earlier:  # the device sees its own copies, though the host does not yet
            if download.arrived is not None:
                _overlay(source, byte_bounds(host)[0], download)
        device[...] = source

    _uploads.append(flight)
    job.work, job.deliver = work, lambda: _uploads.remove(flight)


def _download(job: jobs.Job, device: np.ndarray, host: np.ndarray) -> None:
    """The result is held back until the host has waited, so that looking too early always shows."""
    flight = _InFlight(host)

    def work() -> None:
        arrived = np.empty_like(host)
        arrived[...] = device
        flight.arrived = arrived

    def deliver() -> None:
        _downloads.remove(flight)
        if flight.arrived is not None:
            host[...] = flight.arrived
            for later in _overlapping(_downloads, host):
                _poison(later.host)

    _poison(host)
    _downloads.append(flight)
    job.work, job.deliver = work, deliver


def _poison(host: np.ndarray) -> None:
    if not _overlapping(_uploads, host):  # which may still need what is there
        _bytes(host).fill(POISON_BYTE)


def _overlapping(flights: list[_InFlight], host: np.ndarray) -> list[_InFlight]:
    return [flight for flight in flights if np.may_share_memory(flight.host, host)]


def _overlay(copy: np.ndarray, address: int, download: _InFlight) -> None:
    """Put what has arrived into a copy of the host memory at `address`."""
    assert download.arrived is not None
    shift = byte_bounds(download.host)[0] - address
    covered = _bytes(copy)[max(shift, 0) : shift + download.arrived.nbytes]
    covered[:] = _bytes(download.arrived)[max(-shift, 0) :][: covered.size]


def _bytes(contiguous: np.ndarray) -> np.ndarray:
    return contiguous.ravel(order="K").view(np.uint8)
