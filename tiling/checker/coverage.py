"""Which thread wrote each cell of an array."""

from dataclasses import dataclass

import numpy as np

from tiling.checker import layout as t
from tiling.checker.buffers import Buffer
from tiling.checker.record import Record
from tiling.emulator.regions import Region


@dataclass(frozen=True, repr=False)
class Coverage:
    """Arrays of the same shape as the array `name`. Blocks and threads are numbered x first."""

    name: str
    block: np.ndarray  # -1 where nobody wrote
    thread: np.ndarray
    contested: np.ndarray  # written by two threads that nothing orders
    uninitialised: np.ndarray  # unwritten, and holding nothing before the launch either
    strays: np.ndarray  # a row of indices for each write that missed the array
    wrong: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.block.shape)

    @property
    def written(self) -> np.ndarray:
        return np.asarray(self.block >= 0)

    def __repr__(self) -> str:
        return f"<coverage of {self.name}: {self.written.sum():,} of {self.block.size:,} cells>"


def coverage_of(record: Record) -> dict[str, Coverage]:
    """For the output, and for every other global array that the kernel wrote."""
    return {
        region.name: _cover(record, buffer, region)
        for buffer, region in record.global_arrays()
        if region is record.out
        or record.has_seen(buffer, t.WRITE)
        or record.has_seen(buffer, t.ATOMIC)
    }


def writer_stamps(buffer: Buffer, cells: np.ndarray) -> np.ndarray:
    """The stamp of a write to each of `Buffer.cells_of`, or 0."""
    plain, atomic = (
        buffer.stamps[action, :, 0][cells].max(axis=-1) for action in (t.WRITE, t.ATOMIC)
    )
    return np.where(plain != 0, plain, atomic)


def _cover(record: Record, buffer: Buffer, region: Region) -> Coverage:
    cells = buffer.cells_of(region)
    stamps, flags = writer_stamps(buffer, cells), np.bitwise_or.reduce(buffer.flags[cells], axis=-1)
    return Coverage(
        name=region.name,
        block=np.where(stamps != 0, record.blocks_of(stamps), -1).astype(np.int32),
        thread=np.where(stamps != 0, stamps >> t.SITE_BITS & t.THREAD_MASK, -1).astype(np.int32),
        contested=np.asarray(flags & t.CONTESTED != 0),
        uninitialised=np.asarray((flags & t.UNINITIALISED != 0) & (stamps == 0)),
        strays=record.stray_writes(region),
    )
