"""How much of a block's global traffic its own warps repeat, and how much its neighbours do.

Caches only catch what is repeated soon, so this looks at the first few rounds of each loop.
"""

import math
from dataclasses import dataclass

import numpy as np

from tiling.errors import KernelError
from tiling.model.census import Census, block_number
from tiling.model.recording import CAPACITY, IDLE
from tiling.model.sampling import Point
from tiling.model.tallies import LANES
from tiling.model.transactions import SECTOR_BYTES, distinct

ROUNDS = 32


@dataclass(frozen=True)
class Reuse:
    """Of one array's sectors, for one kind of access."""

    fresh: float = 1.0  # the share that no other request of the block touches too
    shared_along_x: float = 0.0  # the share of those that the next block along x touches too
    shared_along_y: float = 0.0
    sectors_per_block: int = 0

    def fresh_in_wave(self, blocks: float, grid_width: int) -> float:
        """The share that is left when this many consecutive blocks run at the same time."""
        columns = min(blocks, grid_width)
        share = 1.0
        for count, shared in (
            (columns, self.shared_along_x),
            (blocks / columns, self.shared_along_y),
        ):
            share *= (1 + (count - 1) * (1 - shared)) / count
        # Blocks drift apart, so L2 catches only some of it: the geometric mean of all and none.
        return math.sqrt(share)


Key = tuple[int, object]  # a memory and an action


def find_reuse(census: Census) -> dict[Key, Reuse]:
    block, grid = census.busiest_block, census.recorder.shape.grid
    own = _sectors(census, block)
    neighbours: list[dict[Key, tuple[np.ndarray, int]]] = [{}, {}]
    for axis in range(2):
        if grid[axis] > 1:
            beside = block[axis] - 1 if block[axis] else 1
            neighbours[axis] = _sectors(census, (*block[:axis], beside, *block[axis + 1 :]))

    reuse = {}
    for key, (sectors, requested) in own.items():
        along_x, along_y = (
            np.isin(other[key][0], sectors).mean() if key in other else 0.0 for other in neighbours
        )
        reuse[key] = Reuse(len(sectors) / requested, along_x, along_y, len(sectors))
    return reuse


def _sectors(census: Census, block: Point) -> dict[Key, tuple[np.ndarray, int]]:
    """The distinct sectors that a block touches, and how many its requests ask for in all."""
    recorder, number = census.recorder, block_number(census.recorder.shape, block)
    memories = [n for n, memory in enumerate(recorder.memories) if memory.space == "global"]
    ignored = census.tally[:, memories, LANES].sum(axis=1) == 0
    try:
        recording = recorder.run(
            range(number, number + 1), CAPACITY // 8, last_round=ROUNDS, ignored=ignored
        )
    except KernelError:  # threads that are cut short can lead others astray
        return {}
    memory_of = recorder.memory_at(recording.addresses.max(axis=1))
    found: dict[Key, tuple[np.ndarray, int]] = {}
    for action in {recorder.sites[site].action for site in np.flatnonzero(~ignored)}:
        does = np.array([site.action is action for site in recorder.sites])[recording.site]
        for memory in memories:
            if len(addresses := recording.addresses[does & (memory_of == memory)]):
                sectors = np.unique(addresses[addresses != IDLE] // SECTOR_BYTES)
                found[memory, action] = sectors, int(distinct(addresses, SECTOR_BYTES).sum())
    return found
