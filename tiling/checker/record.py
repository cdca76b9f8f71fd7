"""Run a launch under the checker's observer, and read what it tallied."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tiling.checker import layout as t
from tiling.checker import shadow
from tiling.checker.buffers import Buffer, buffers_of
from tiling.checker.findings import Witness
from tiling.emulator import protocol as p
from tiling.emulator.observation import Observation
from tiling.emulator.regions import Region
from tiling.emulator.sites import Action, Site
from tiling.errors import NotModelledError
from tiling.limits import MAX_THREADS_PER_BLOCK, WARP_SIZE

ACCESSES = {Action.READ: t.READ, Action.WRITE: t.WRITE, Action.ATOMIC: t.ATOMIC}
VERBS = {Action.READ: "reads", Action.WRITE: "writes", Action.ATOMIC: "updates"}

_MOST_BLOCKS = 2**28


@dataclass(frozen=True)
class Incident:
    """The first of `count` like events. See `layout` for the meaning of the fields."""

    kind: int
    order: int
    count: int
    stamp: int
    other_stamp: int
    address: int
    payloads: np.ndarray


class Record:
    def __init__(
        self, observation: Observation, out: Region | None, unwritten: Mapping[str, np.ndarray]
    ) -> None:
        """`unwritten` marks the uninitialised cells of global arrays, by name."""
        self.observation, self.shape, self.out = observation, observation.shape, out
        self.sites, self.functions = observation.sites, observation.program.unit.functions
        self.kernel_name = observation.program.name
        if len(self.sites) > t.SITE_MASK or self.shape.blocks > _MOST_BLOCKS:
            raise NotModelledError("This launch is too large to check. Check a smaller one.")
        self.buffers = list(buffers_of(observation))
        for buffer in self.buffers:
            for region in buffer.regions:
                buffer.is_watched |= region is out
                if region.space == "global" and region.name in unwritten:
                    buffer.flags[buffer.cells_of(region)[unwritten[region.name]]] = t.UNINITIALISED
                    buffer.is_watched = True

        self._payload_words = observation.program.unit.mailbox_words - p.PAYLOAD
        # The last row of these two is a spare: it holds no address, and counts nothing.
        self._buffers = np.array([*(b.row() for b in self.buffers), [0] * t.BUFFER_WORDS], np.int64)
        self._incidents = np.zeros(
            (t.INCIDENT_ROWS + 1, t.TALLY + 3 * self._payload_words), np.int64
        )
        self._strays = np.zeros((t.STRAY_ROWS, t.STRAY_WORDS), np.int64)
        self._block_clocks = np.zeros(self.shape.blocks, np.int64)
        self._words = np.zeros(t.RECORD_WORDS, np.int64)
        self.finished = False

    def run(self, max_steps: int) -> None:
        sites = np.zeros((len(self.sites), t.SITE_WORDS), np.int64)
        for number, (row, site) in enumerate(zip(sites, self.sites, strict=True)):
            row[t.ACTION], row[t.SIZE] = ACCESSES.get(self.action_at(number), t.READ), site.size
        sites[:, t.LAST_BUFFER] = self._buffers.ctypes.data
        warp_clocks = np.zeros((MAX_THREADS_PER_BLOCK, WARP_SIZE), np.int64)
        for slot, table in {
            t.LAUNCH: self.observation.worker.launch,
            t.CONTROL: self.observation.launch.control,
            t.QUEUE: self.observation.read_queue,
            t.SITES: sites,
            t.BUFFERS: self._buffers,
            t.INCIDENTS: self._incidents,
            t.STRAYS: self._strays,
            t.BLOCK_CLOCKS: self._block_clocks,
            t.WARP_CLOCKS: warp_clocks,
        }.items():
            self._words[slot] = table.ctypes.data
        self._words[t.EXAMINE] = shadow.examine.address
        self._words[t.DRAIN] = shadow.drain.address
        self._words[t.BUFFER_COUNT] = len(self.buffers)
        self._words[t.PAYLOAD_WORDS] = self._payload_words
        self._words[t.MAX_STEPS] = self.max_steps = max_steps
        self.observation.attach(shadow.on_access, shadow.on_event, self._words)
        self.finished = self.observation.run(0, self.shape.blocks, max_steps)

    def incidents(self, *kinds: int) -> list[Incident]:
        """In the order in which they first happened."""
        rows = self._incidents[self._incidents[:, t.KEY] != 0]
        fields = [t.KIND, t.ORDER, t.COUNT, t.STAMP, t.OTHER_STAMP, t.ADDRESS]
        return [
            Incident(*row[fields].tolist(), payloads=row[t.TALLY :].reshape(3, -1))  # type: ignore[misc]
            for row in rows[np.argsort(rows[:, t.ORDER])]
            if row[t.KIND] in kinds
        ]

    @property
    def stalls(self) -> int:
        return int(self._words[t.STALLS])

    def stray_writes(self, region: Region) -> np.ndarray:
        """The indices of writes that missed an array, as far as they were kept."""
        strays, ndim = self._strays[: self._words[t.STRAY_COUNT]], region.cells.ndim
        whole = [
            n
            for n, site in enumerate(self.sites)
            if site.detail == tuple(range(ndim)) and site.size == ndim
        ]
        chosen = strays[np.isin(strays[:, 0], whole) & (strays[:, 1] == region.address)]
        return np.unique(chosen[:, 2 : 2 + ndim], axis=0)

    def global_arrays(self) -> Iterator[tuple[Buffer, Region]]:
        return ((b, region) for b in self.buffers if b.space == "global" for region in b.regions)

    def buffer_of(self, region: Region) -> Buffer:
        return next(buffer for buffer in self.buffers if region in buffer.regions)

    def has_seen(self, buffer: Buffer, action: int) -> bool:
        return bool(self._buffers[self.buffers.index(buffer), t.ACTIONS_SEEN] >> action & 1)

    # Stamps.

    def site_of(self, stamp: int) -> Site:
        return self.sites[stamp & t.SITE_MASK]

    def action_at(self, number: int) -> Action:
        """What a site does. A subscript does what the access right after it does."""
        site, following = self.sites[number], self.sites[number + 1 : number + 2]
        if site.action is Action.SUBSCRIPT and following and following[0].action in ACCESSES:
            return following[0].action
        return site.action

    def blocks_of(self, stamps: np.ndarray | int) -> np.ndarray:
        started = self._block_clocks[: self.observation.worker.block_number + 1]
        return np.asarray(np.searchsorted(started, stamps >> t.CLOCK_SHIFT, "right") - 1)

    def witness(
        self,
        stamp: int,
        verb: str,
        subject: str = "",
        array: str | None = None,
        index: tuple[int, ...] | None = None,
    ) -> Witness:
        block = self.shape.block_at(int(self.blocks_of(stamp)))
        thread = self.shape.thread_at(stamp >> t.SITE_BITS & t.THREAD_MASK)
        return Witness(self.site_of(stamp).place, block, thread, verb, subject, array, index)

    def access(self, stamp: int, address: int) -> tuple[Region, Witness]:
        """The array that an access went to, and the access in words."""
        number = stamp & t.SITE_MASK
        spelt = self.sites[number - 1].name  # of the subscript, which tells aliases apart
        region, index = self.observation.locate(address, spelt) or (self.region_near(address), ())
        subject = f"{region.name}[{', '.join(map(str, index))}]"
        return region, self.witness(
            stamp, VERBS[self.sites[number].action], subject, region.name, index
        )

    def region_near(self, address: int) -> Region:
        return min(self.observation.regions, key=lambda region: abs(region.address - address))
