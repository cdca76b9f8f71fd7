"""Say, in the learner's terms, why a block stopped."""

from collections.abc import Sequence

import numpy as np

from tiling.emulator import protocol as p
from tiling.emulator.scheduler import DIVERGED
from tiling.emulator.sites import Action, Site
from tiling.emulator.worker import Worker
from tiling.errors import KernelError, OutOfBoundsError
from tiling.limits import Dim3


class BadIndex:
    """A subscript that a thread posted in its mailbox."""

    def __init__(self, site: Site, payload: Sequence[int] | np.ndarray) -> None:
        words = [int(word) for word in payload]
        self.array = site.name
        self.by_axis = dict(zip(site.detail, words, strict=False))
        self.shape = tuple(words[len(site.detail) :][: site.size])

    def __str__(self) -> str:
        axes = range(max(self.by_axis) + 1)
        return f"{self.array}[{', '.join(str(self.by_axis.get(axis, ':')) for axis in axes)}]"

    @property
    def stray_axes(self) -> list[int]:
        return [
            axis
            for axis, at in self.by_axis.items()
            if not -self.shape[axis] <= at < self.shape[axis]
        ]


def explain_failure(worker: Worker) -> Exception:
    if worker.outcome == DIVERGED:
        return _divergence(worker)
    mailbox, unit = worker.mailboxes[worker.outcome], worker.units[worker.outcome]
    site = worker.program.sites[mailbox[p.SITE]]
    thread = (int(mailbox[p.THREAD_X]), int(unit[p.Y]), int(unit[p.Z]))
    who = _who(worker, thread)
    if site.action is Action.RAISE:
        kind, message = site.detail
        raised: Exception = kind(
            f"{' '.join(map(str, message))}\nRaised by {who}:\n{site.place.quote()}".lstrip()
        )
        return raised
    if site.action is Action.LOOP:
        return KernelError(
            f"The launch was stopped with {who} in this loop:\n{site.place.quote()}",
            site.place.line,
        )

    index = BadIndex(site, mailbox[p.PAYLOAD :])
    axis = index.stray_axes[0]
    allowed = f"0 to {index.shape[axis] - 1}" if index.shape[axis] else "nothing: it is empty"
    error = OutOfBoundsError(
        f"{index} is outside `{index.array}`, whose shape is {index.shape}, for {who}:\n"
        f"{site.place.quote()}\nAxis {axis} takes {allowed}. Check the index arithmetic, and guard "
        "the access with `if` where threads lie beyond the edge.",
        site.place.line,
    )
    error.array, error.index = index.array, tuple(index.by_axis.values())
    error.thread, error.block = thread, worker.shape.block_at(worker.block_number)
    return error


def _who(worker: Worker, thread: Dim3) -> str:
    shape = worker.shape
    return (
        f"thread {shape.spell(thread)} of block {shape.spell(shape.block_at(worker.block_number))}"
    )


def _divergence(worker: Worker) -> KernelError:
    first_at: dict[int, Dim3] = {}
    for unit, mailbox in zip(worker.units.tolist(), worker.mailboxes.tolist(), strict=True):
        if unit[p.STATE] != p.EXITED:
            first_at.setdefault(mailbox[p.SITE], (unit[p.X], unit[p.Y], unit[p.Z]))
    places = [(worker.program.sites[site].place, thread) for site, thread in first_at.items()]
    waits = "\n".join(
        f"{_who(worker, thread)} waits at\n{place.quote()}" for place, thread in places
    )
    return KernelError(
        f"Threads wait for each other at barriers that do not match:\n{waits}\n"
        "Put the barrier where every thread that it waits for will reach it.",
        places[0][0].line,
    )
