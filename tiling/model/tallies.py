"""Add up the requests of a recording, by site and by array."""

from dataclasses import dataclass

import numpy as np

from tiling.emulator.sites import Action
from tiling.limits import WARP_SIZE
from tiling.model import transactions
from tiling.model.recording import IDLE, Recorder, Recording
from tiling.model.transactions import LINE_BYTES, SECTOR_BYTES, WIDEST_ACCESS

# A tally is an array indexed by [site, memory, one of these].
LANES = 0  # visits by threads
REQUESTS = 1  # visits by warps
SERIAL = 2  # visits by the busiest warp of each block
TRANSACTIONS = 3  # sectors of global memory, or wavefronts of shared memory
FEWEST = 4  # the transactions that the best layout would take
INSTRUCTIONS = 5  # the requests that remain when the compiler has merged them
PASSES = 6  # of those instructions through L1 or the banks
FIELDS = 7

ACCESSES = (Action.READ, Action.WRITE, Action.ATOMIC)


@dataclass(frozen=True)
class Example:
    """The request with the most transactions that was seen at a site."""

    transactions: int
    warp: int
    addresses: np.ndarray


class Tallier:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.examples: dict[tuple[int, int], Example] = {}  # by site and memory
        sites = recorder.sites
        self._shape = (len(sites), len(recorder.memories) + 1, FIELDS)
        self._sizes = np.array([site.size * (site.action in ACCESSES) for site in sites], np.int64)
        self._actions = np.array([site.action.value for site in sites], np.int64)
        # The compiler moves no access across a barrier.
        self._phases = np.cumsum([site.action is Action.BARRIER for site in sites], dtype=np.int64)
        self._spaces = [memory.space for memory in recorder.memories]

    def tally(self, recording: Recording) -> np.ndarray:
        """The totals of a run. A sample of a site's requests is scaled to all of its visits."""
        site, addresses = recording.site, recording.addresses
        memory = self.recorder.memory_at(addresses.max(axis=1))
        values = np.zeros((len(site), FIELDS))
        values[:, LANES] = (addresses != IDLE).sum(axis=1)
        values[:, [REQUESTS, INSTRUCTIONS, PASSES]] = 1
        values[:, SERIAL] = _in_busiest_warp(site, recording.warp)

        kinds = (self._sizes[site] * 64 + self._actions[site]) * self._shape[1] + memory
        for kind in np.unique(kinds[memory < len(self._spaces)]):
            rows = np.flatnonzero(kinds == kind)
            values[rows, TRANSACTIONS:] = self._costs(recording, rows, int(memory[rows[0]]))
            self._keep_examples(recording, rows, int(memory[rows[0]]), values[rows, TRANSACTIONS])

        tally = np.zeros(self._shape)
        cells, size = site * self._shape[1] + memory, tally[..., 0].size
        for field in range(FIELDS):
            tally[..., field] = np.bincount(cells, values[:, field], size).reshape(self._shape[:2])
        return self._scaled(tally, recording.visits)

    def _costs(self, recording: Recording, rows: np.ndarray, memory: int) -> np.ndarray:
        """The last four fields, for requests of one size and action to one array."""
        sites, addresses = recording.site[rows], recording.addresses[rows]
        site, is_shared = self.recorder.sites[sites[0]], self._spaces[memory] == "shared"
        # A record or a string moves in pieces, for which its first one stands.
        size = min(site.size & -site.size, WIDEST_ACCESS)
        pieces, is_plain = site.size // size, site.action is not Action.ATOMIC

        share, width = np.ones(len(rows)), np.full(len(rows), size)
        if site.action is Action.READ or (is_shared and is_plain):
            stretch = _hashed(recording.warp[rows], recording.window[rows], self._phases[sites])
            # Numba does not know how a global array is aligned, so those loads stay narrow.
            widest = WIDEST_ACCESS if is_shared else size
            share, width = transactions.merge(addresses, size, stretch, widest)

        if is_shared:
            counted = transactions.wavefronts(addresses, size, is_plain)
            fewest, passes = transactions.fewest_wavefronts(addresses, size), counted.copy()
            for wide in np.unique(width[width > size]):
                passes[width == wide] = transactions.wavefronts(addresses[width == wide], int(wide))
        else:
            counted = transactions.distinct(addresses, SECTOR_BYTES)
            fewest = -(-transactions.distinct(addresses, size) * size // SECTOR_BYTES)
            passes = transactions.distinct(addresses, LINE_BYTES)
        return pieces * np.column_stack([counted, fewest, share, share * passes])

    def _keep_examples(
        self, recording: Recording, rows: np.ndarray, memory: int, costs: np.ndarray
    ) -> None:
        by_cost = np.argsort(-costs, kind="stable")
        sites, firsts = np.unique(recording.site[rows][by_cost], return_index=True)
        for site, worst in zip(sites.tolist(), by_cost[firsts], strict=True):
            known, row = self.examples.get((site, memory)), rows[worst]
            if known is None or costs[worst] > known.transactions:
                self.examples[site, memory] = Example(
                    int(costs[worst]), int(recording.warp[row]), recording.addresses[row].copy()
                )

    def _scaled(self, tally: np.ndarray, visits: np.ndarray) -> np.ndarray:
        seen = tally[..., LANES].sum(axis=1)
        for site in np.flatnonzero((seen == 0) & (visits > 0)):
            # So rare that no sampled round met it: take each visit to be a request of its own.
            memory = next((m for s, m in self.examples if s == site), len(self._spaces))
            tally[site, memory], seen[site] = 1, 1
        return tally * visits[:, None, None] / np.maximum(seen, 1)[:, None, None]


def _in_busiest_warp(site: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """A weight for each request, such that a site's weights add up to its busiest warp's count."""
    _, in_warp, per_warp = np.unique(_hashed(site, warp), return_inverse=True, return_counts=True)
    _, in_block, per_block = np.unique(
        _hashed(site, warp // WARP_SIZE), return_inverse=True, return_counts=True
    )
    most = np.zeros(len(per_block), np.int64)
    np.maximum.at(most, in_block, per_warp[in_warp])
    return (most / per_block)[in_block]


def _hashed(*columns: np.ndarray) -> np.ndarray:
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        key = (key + column) * 0x2545F4914F6CDD1D
        key ^= key >> 32
    return key
