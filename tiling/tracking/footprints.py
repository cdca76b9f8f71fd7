"""Sets of bytes, and whether two of them meet."""

from typing import Any, NamedTuple

import numpy as np

from tiling.device.activity import Memory


class Footprint(NamedTuple):
    """Sorted runs of addresses that do not touch."""

    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, memory: Memory, chosen: np.ndarray | None = None) -> "Footprint":
        """The bytes of an array, or of the `chosen` cells of it."""
        axes, run = sorted(zip(memory.strides, memory.shape, strict=True)), memory.itemsize
        if chosen is None:
            axes = [(stride, extent) for stride, extent in axes if stride and extent != 1]
            while axes and axes[0][0] == run:  # cells that lie side by side make one run
                run *= axes.pop(0)[1]
            strides, shape = [stride for stride, _ in axes], [extent for _, extent in axes]
            indices: Any = np.indices(shape, sparse=True)
        else:
            strides, indices = list(memory.strides), np.nonzero(np.atleast_1d(chosen))
            strides = strides or [0]
        offsets = sum(map(np.multiply, indices, strides), np.int64(0))
        starts = np.unique(memory.address + offsets)[: None if memory.nbytes else 0]
        opens = np.diff(starts, prepend=starts[:1] - run - 1) > run
        return cls(starts[opens], starts[np.roll(opens, -1)] + run)

    def meets(self, other: "Footprint") -> bool:
        # Of the other's runs, only the first that ends after one of ours begins can meet that one.
        candidates = np.searchsorted(other.ends, self.starts, "right")
        exists = candidates < other.ends.size
        return bool((other.starts[candidates[exists]] < self.ends[exists]).any())
