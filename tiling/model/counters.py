"""The counters of a launch or of one of its lines, and an example of a warp's request."""

import math
from dataclasses import dataclass, field

from tiling.limits import WARP_SIZE, Dim3
from tiling.model.transactions import BANK_BYTES, BANKS, SECTOR_BYTES
from tiling.source import Place


@dataclass(frozen=True, kw_only=True)
class Counters:
    """A request is one access in the source, made by the lanes of one warp together."""

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_atomic_requests: int = 0
    global_atomic_sectors: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    shared_atomic_requests: int = 0
    shared_atomic_wavefronts: int = 0
    merged_shared_loads: int = 0  # an estimate of the instructions that the compiler makes of them
    merged_shared_load_wavefronts: int = 0
    excess_sectors: int = 0  # beyond those that the same cells would fill if they were neighbours
    bank_conflicts: int = 0  # wavefronts beyond those that the best layout would take
    float32_ops: int = 0  # by threads; a multiply-add is two
    float64_ops: int = 0
    barriers: int = 0  # passed by blocks
    active_lanes: int = 0  # summed over every access and stretch of arithmetic of every warp
    idle_lanes: int = 0

    @property
    def global_bytes(self) -> int:
        """What the sectors of all requests hold, before any cache."""
        sectors = self.global_load_sectors + self.global_store_sectors + self.global_atomic_sectors
        return SECTOR_BYTES * sectors

    @property
    def flops(self) -> int:
        return self.float32_ops + self.float64_ops

    @property
    def arithmetic_intensity(self) -> float:
        """Operations per byte of `global_bytes`."""
        if not self.global_bytes:
            return math.inf if self.flops else 0.0
        return self.flops / self.global_bytes

    @property
    def idle_fraction(self) -> float:
        return self.idle_lanes / max(1, self.idle_lanes + self.active_lanes)


@dataclass(frozen=True)
class WarpRequest:
    """The costliest request that was seen of one access."""

    array: str
    space: str  # "global" or "shared"
    kind: str  # "load", "store" or "atomic"
    cell_bytes: int
    block: Dim3
    warp: int  # within the block
    # For each lane a byte offset from the 128-byte line where the array starts, or None if idle.
    addresses: tuple[int | None, ...] = field(repr=False)
    transactions: int  # sectors or wavefronts

    @property
    def sectors(self) -> tuple[int | None, ...]:
        """The sector that each lane touches."""
        return tuple(None if at is None else at // SECTOR_BYTES for at in self.addresses)

    @property
    def banks(self) -> tuple[int | None, ...]:
        """The bank in which each lane's cell starts."""
        return tuple(None if at is None else at // BANK_BYTES % BANKS for at in self.addresses)

    @property
    def active_lanes(self) -> int:
        return WARP_SIZE - self.addresses.count(None)


@dataclass(frozen=True)
class Access:
    """All the requests of one line that load from one array, store to it or update it."""

    place: Place
    array: str
    space: str
    kind: str
    requests: int
    transactions: int  # sectors or wavefronts
    fewest_transactions: int
    merged_requests: int  # once the compiler has dropped repeats and joined neighbours
    merged_passes: int  # of those through the banks, or through L1
    example: WarpRequest = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class LineCounters(Counters):
    place: Place
    accesses: tuple[Access, ...] = field(repr=False)

    @property
    def line(self) -> int:
        return self.place.line

    @property
    def source(self) -> str:
        return self.place.source
