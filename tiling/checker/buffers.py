"""Shadow memory: for each cell, who last read it, wrote it and updated it atomically."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tiling.checker import layout as t
from tiling.checker.source_facts import reinterprets_arrays
from tiling.emulator.observation import Observation
from tiling.emulator.regions import Region, byte_bounds, overlapping
from tiling.emulator.sites import Action
from tiling.limits import MAX_THREADS_PER_BLOCK

_SPACES = {"global": t.GLOBAL, "shared": t.SHARED, "local": t.LOCAL}


class Buffer:
    """The shadow of arrays that overlap. Pages of it that are never touched take no memory."""

    def __init__(
        self, start: int, end: int, regions: Sequence[Region], sizes: Sequence[int]
    ) -> None:
        """A cell divides every one of `sizes`, so that no access covers a part of one."""
        self.start, self.end, self.regions = start, end, regions
        self.space = regions[0].space
        steps = [
            step
            for region in regions
            for step in (region.cells.itemsize, region.address - start, *region.cells.strides)
        ]
        common = math.gcd(*steps, *sizes)
        self.shift = (common & -common).bit_length() - 1
        self.cells = (end - start) >> self.shift
        self.stamps = np.zeros((3, self.cells, 2), np.int64)
        self.flags = np.zeros(self.cells, np.uint8)
        self.lowest_writes = np.zeros((t.PROBES, MAX_THREADS_PER_BLOCK), np.int64)
        self.is_watched = self.space != "global"

    def cells_of(self, region: Region) -> np.ndarray:
        """Our cells for each of the array's, along a new last axis."""
        first = (region.addresses() - self.start) >> self.shift
        return np.asarray(first[..., None] + np.arange(region.cells.itemsize >> self.shift))

    def row(self) -> list[int]:
        words = [0] * t.BUFFER_WORDS
        words[t.START], words[t.END], words[t.SHIFT] = self.start, self.end, self.shift
        words[t.CELLS], words[t.SPACE] = self.cells, _SPACES[self.space]
        words[t.STAMPS], words[t.FLAGS] = self.stamps.ctypes.data, self.flags.ctypes.data
        words[t.IS_WATCHED] = self.is_watched
        words[t.LOWEST_WRITES] = self.lowest_writes.ctypes.data
        return words


def buffers_of(observation: Observation) -> Iterator[Buffer]:
    accesses = (Action.READ, Action.WRITE, Action.ATOMIC)
    all_sizes = [site.size for site in observation.sites if site.action in accesses]
    reinterprets = reinterprets_arrays(observation.program.unit.functions)

    def buffer(start: int, end: int, regions: list[Region]) -> Buffer:
        in_parts = reinterprets or any(region.cells.dtype.names for region in regions)
        return Buffer(start, end, regions, all_sizes if in_parts else [])

    common = [region for region in observation.regions if region.space != "local"]
    for start, end, members in overlapping([region.cells for region in common]):
        yield buffer(start, end, [common[position] for position in members])
    if private := [region for region in observation.regions if region.space == "local"]:
        yield buffer(*byte_bounds(observation.worker.locals), private)
