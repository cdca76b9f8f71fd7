"""Run blocks on the emulator, and regroup what their threads do into the requests of warps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiling.device.observing import observe
from tiling.emulator import native
from tiling.emulator import protocol as p
from tiling.emulator.failures import explain_failure
from tiling.emulator.native import entry_point
from tiling.emulator.regions import overlapping
from tiling.emulator.sites import Action
from tiling.errors import KernelError
from tiling.limits import WARP_SIZE, LaunchShape

CAPACITY = 2**18  # requests in one run, which bounds the memory in use
MOST_ROUNDS = 400_000_000  # of all loops in one run
NO_LIMIT = 2**62
ALL_WARPS = slice(None)
# A sampled run that outlasts `_PATIENCE` rounds starts again, and skips more of its sums.
_SKIPS = (0, 30, 996)  # each one less than a prime, so as not to fall in step with an alignment
_PATIENCE = 1_000_000

_ROWS, _SLOTS, _COUNT, _QUOTA, _SLOT_MASK, _ROOM = range(p.OWN_WORDS, p.OWN_WORDS + 6)
_LOOP_ROWS, _LAST_THREAD, _LAST_PATH, _REPEATS, _IGNORED = range(p.THRESHOLD + 1, p.THRESHOLD + 6)
_KEY, _SITE, _WARP, _WINDOW, _LOOP, _ADDRESSES = range(6)
_ROW_WORDS = _ADDRESSES + WARP_SIZE
_SCRAMBLE = 0x2545F4914F6CDD1D
IDLE = -1  # in place of the address of a lane that takes no part


@dataclass(frozen=True)
class Recording:
    """One run: exact visits by threads, and all or a sample of the requests by warps."""

    visits: np.ndarray  # for each site
    site: np.ndarray  # this and the rest have a row for each request
    warp: np.ndarray  # 32 * block + the warp's number in it
    window: np.ndarray  # equal for the requests of one round of a loop that is not unrolled
    addresses: np.ndarray  # 32 in a row
    is_complete: bool
    effort: float  # about how many of the visits were really made


@dataclass(frozen=True)
class Memory:
    """A stretch of memory that one array covers, or several that overlap."""

    name: str
    space: str
    start: int
    end: int


class Recorder:
    """Holds copies of a launch's arguments, on which its blocks can be run in any order."""

    def __init__(self, kernel: Any, shape: LaunchShape, args: Sequence[Any]) -> None:
        self._observation = observation = observe(kernel, shape, args, p.Mode.COUNTED)
        self.shape, self.program, self.sites = shape, observation.program, observation.sites
        self.warps_per_block = -(-shape.threads_per_block // WARP_SIZE)
        self.memories = self._find_memories()
        self._skips = _SKIPS[: None if self._has_skippable_loops() else 1]
        self._threads = observation.worker.units.copy()
        self._rows = np.empty((CAPACITY, _ROW_WORDS), np.int64)
        self._record = np.zeros(p.SITE_TABLE + p.SITE_WORDS * len(self.sites), np.int64)
        observation.worker.launch[p.ON_ACCESS] = _on_visit.address
        observation.worker.launch[p.OBSERVER] = self._record.ctypes.data

    @property
    def warps_are_independent(self) -> bool:
        shares = self.program.does(Action.BARRIER) or self.program.unit.shared.arrays
        return not shares and not self.program.does(Action.ATOMIC)

    def sample(self, block: int, warps: slice, quota: int) -> Recording:
        """Run some warps of one block. Each loop keeps about `quota` of its requests."""
        while len(self._skips) > 1:
            try:
                return self.run(range(block, block + 1), quota, warps, _PATIENCE, self._skips[0])
            except KernelError:
                if not self._is_out_of_rounds():
                    raise
                self._skips = self._skips[1:]
        return self.run(range(block, block + 1), quota, warps, MOST_ROUNDS, self._skips[0])

    def run(
        self,
        blocks: range,
        quota: int,
        warps: slice = ALL_WARPS,
        rounds: int = MOST_ROUNDS,
        skipped_rounds: int = 0,
        *,
        last_round: int = NO_LIMIT,
        ignored: np.ndarray | bool = False,
    ) -> Recording:
        """Threads leave when a loop reaches `last_round`. `ignored` sites are only counted."""
        worker, record = self._observation.worker, self._record
        first, end, _ = warps.indices(self.warps_per_block)
        threads = self._threads[WARP_SIZE * first : WARP_SIZE * end]
        worker.units[: len(threads)], worker.launch[p.UNIT_COUNT] = threads, len(threads)
        room = min(CAPACITY, 32 * quota)
        slots = np.zeros(2 << (room - 1).bit_length(), np.int64)
        record[:] = 0
        record[p.ROUNDS_LEFT], record[p.LAST_ROUND] = rounds, last_round
        record[p.SKIPPED_ROUNDS] = skipped_rounds
        record[_ROWS], record[_SLOTS] = self._rows.ctypes.data, slots.ctypes.data
        record[_QUOTA], record[_SLOT_MASK], record[_ROOM] = quota, len(slots) - 1, room
        table = record[p.SITE_TABLE :].reshape(-1, p.SITE_WORDS)
        table[:, p.THRESHOLD] = table[:, _LAST_THREAD] = -1
        table[:, _IGNORED] = ignored
        if not self._observation.run(blocks.start, blocks.stop, NO_LIMIT):
            raise self._failure()

        rows = self._rows[: record[_COUNT]]
        thresholds = np.append(table[:, p.THRESHOLD], -1).view(np.uint64)
        rows = rows[rows[:, _WINDOW].view(np.uint64) <= thresholds[rows[:, _LOOP]]]
        is_complete = record[_COUNT] < room and (table[:, p.THRESHOLD] == -1).all()
        return Recording(
            table[:, p.VISITS].copy(),
            rows[:, _SITE],
            rows[:, _WARP],
            rows[:, _WINDOW] + rows[:, _LOOP],
            rows[:, _ADDRESSES:],
            bool(is_complete),
            max(table[:, p.VISITS].sum() / (1 + skipped_rounds), rounds - record[p.ROUNDS_LEFT]),
        )

    def memory_at(self, addresses: np.ndarray) -> np.ndarray:
        """An index into `memories`. One past the end stands for local and constant arrays."""
        found = np.full(len(addresses), len(self.memories))
        for number, memory in enumerate(self.memories):
            found[(memory.start <= addresses) & (addresses < memory.end)] = number
        return found

    def _find_memories(self) -> list[Memory]:
        regions = [region for region in self._observation.regions if region.space != "local"]
        return [
            Memory(
                "/".join(dict.fromkeys(regions[member].name for member in sorted(members))),
                regions[members[0]].space,
                start,
                end,
            )
            for start, end, members in overlapping([region.cells for region in regions])
        ]

    def _has_skippable_loops(self) -> bool:
        """Through shared memory, a sum that is wrong could steer another thread."""
        has_sums = any(site.action is Action.LOOP and site.detail for site in self.sites)
        return has_sums and not self.program.unit.shared.arrays

    def _is_out_of_rounds(self) -> bool:
        return bool(self._record[p.ROUNDS_LEFT] < 0)

    def _failure(self) -> Exception:
        worker = self._observation.worker
        if not self._is_out_of_rounds():
            return explain_failure(worker)
        place = self.sites[worker.mailboxes[worker.outcome, p.SITE]].place
        return KernelError(
            f"Counting stopped after {MOST_ROUNDS:,} rounds of loops, in this one:\n"
            f"{place.quote()}\nIf it never ends, look at its condition. If it is only long, "
            "count a smaller problem, or spread the work over more blocks.",
            place.line,
        )


@entry_point
def _on_visit(
    observer: int, site: int, thread: int, path: int, window: int, loop: int, address: int
) -> int:
    record = native.words_at(observer)
    own = native.words_at(observer + 8 * (p.SITE_TABLE + p.SITE_WORDS * site))
    if own[_IGNORED]:
        return 0
    # A site repeats on one path in a loop that the source does not show, as in `a[:] = 0`.
    repeats = own[_LAST_THREAD] == thread and own[_LAST_PATH] == path
    own[_REPEATS] = own[_REPEATS] + 1 if repeats else 0
    own[_LAST_THREAD], own[_LAST_PATH] = thread, path

    warp, key = thread >> 5, path
    for part in (site, warp, own[_REPEATS]):
        key = (key + part) * _SCRAMBLE
        key ^= key >> 32
    slots, slot = native.words_at(record[_SLOTS]), key & record[_SLOT_MASK]
    while slots[slot] and native.words_at(slots[slot])[_KEY] != key:
        slot = (slot + 1) & record[_SLOT_MASK]

    if not slots[slot]:
        if record[_COUNT] == record[_ROOM]:
            return 0
        slots[slot] = record[_ROWS] + 8 * _ROW_WORDS * record[_COUNT]
        record[_COUNT] += 1
        native.fill(slots[slot], 0xFF, 8 * _ROW_WORDS)  # every lane is IDLE
        row = native.words_at(slots[slot])
        row[_KEY], row[_SITE], row[_WARP], row[_WINDOW], row[_LOOP] = key, site, warp, window, loop
        if loop >= 0:
            sampled = native.words_at(observer + 8 * (p.SITE_TABLE + p.SITE_WORDS * loop))
            sampled[_LOOP_ROWS] += 1
            if sampled[_LOOP_ROWS] > record[_QUOTA]:  # keep every other round from now on
                sampled[p.THRESHOLD] = (sampled[p.THRESHOLD] >> 1) & (2**63 - 1)
                sampled[_LOOP_ROWS] >>= 1
    native.words_at(slots[slot])[_ADDRESSES + (thread & 31)] = address
    return 0
