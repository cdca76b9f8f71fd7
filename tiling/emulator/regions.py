"""The arrays of an observed launch, by address."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tiling.limits import ALLOCATION_ALIGNMENT

Space = Literal["global", "shared", "local"]


@dataclass(frozen=True, eq=False)
class Region:
    """An array under the learner's name for it. A local one is that of the block's first thread."""

    name: str
    space: Space
    cells: np.ndarray

    @property
    def address(self) -> int:
        return int(self.cells.ctypes.data)

    @property
    def bounds(self) -> tuple[int, int]:
        return byte_bounds(self.cells)

    def addresses(self) -> np.ndarray:
        """The address of each cell."""
        axes: Any = np.indices(self.cells.shape, sparse=True)
        steps = (axis * stride for axis, stride in zip(axes, self.cells.strides, strict=True))
        return np.asarray(sum(steps, np.int64(self.address)))

    def cells_at(self, addresses: np.ndarray) -> np.ndarray:
        """The flat (row-major) index of the cell that holds each address, or -1."""
        shape, strides = self.cells.shape, self.cells.strides
        rest = np.asarray(addresses, np.int64) - self.bounds[0]
        inside, flat = (rest >= 0) & (self.cells.size > 0), np.zeros_like(rest)
        for axis in np.argsort(np.abs(strides))[::-1]:
            if shape[axis] > 1 and strides[axis]:
                index, rest = np.divmod(rest, abs(strides[axis]))
                inside &= index < shape[axis]
                index = index if strides[axis] > 0 else shape[axis] - 1 - index
                flat += index * int(np.prod(shape[axis + 1 :]))
        return np.where(inside & (rest < self.cells.itemsize), flat, -1)

    def index_at(self, address: int) -> tuple[int, ...] | None:
        flat = int(self.cells_at(np.array([address]))[0])
        return None if flat < 0 else tuple(map(int, np.unravel_index(flat, self.cells.shape)))


def byte_bounds(array: np.ndarray) -> tuple[int, int]:
    """The first byte of an array, and the one after its last."""
    start = int(array.ctypes.data)
    if not array.size:
        return start, start
    reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach)
    return start + below, start + above + array.itemsize


def overlapping(arrays: Sequence[np.ndarray]) -> Iterator[tuple[int, int, list[int]]]:
    """Each stretch of memory that the arrays cover: its bounds, and the arrays' positions."""
    start = end = 0
    members: list[int] = []
    for (low, high), position in sorted(
        (byte_bounds(a), n) for n, a in enumerate(arrays) if a.size
    ):
        if members and low >= end:
            yield start, end, members
            members = []
        start, end = (start, max(end, high)) if members else (low, high)
        members.append(position)
    if members:
        yield start, end, members


def copy_together(arrays: Sequence[np.ndarray], aligned: Sequence[bool]) -> list[np.ndarray]:
    """Copies with the same strides, which overlap wherever the originals do.

    An `aligned` array keeps its offset from a 256-byte boundary. The rest start on one, as they
    would after a copy to the GPU.
    """
    copies = [np.empty_like(array) if not array.size else array for array in arrays]
    for start, end, members in overlapping(arrays):
        memory = np.zeros(end - start + ALLOCATION_ALIGNMENT, np.uint8)
        wanted = start if aligned[members[0]] else 0
        shift = (wanted - memory.ctypes.data) % ALLOCATION_ALIGNMENT
        for position in members:
            array = arrays[position]
            offset = shift + array.ctypes.data - start
            copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            if not _is_blank(array):  # untouched pages of zeros take no memory
                copy[...] = array
            copy.flags.writeable = array.flags.writeable
            copies[position] = copy
    return copies


def _is_blank(array: np.ndarray) -> bool:
    return array.flags.forc and not array.ravel("K").view(np.bool_).any()


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An argument, or everything inside a tuple of them, as `pair[0]` and so on."""
    if isinstance(value, tuple):
        for position, item in enumerate(value):
            yield from named_leaves(f"{name}[{position}]", item)
    else:
        yield name, value


def map_leaves(function: Any, value: Any) -> Any:
    if not isinstance(value, tuple):
        return function(value)
    items = [map_leaves(function, item) for item in value]
    return getattr(value, "_make", tuple)(items)
