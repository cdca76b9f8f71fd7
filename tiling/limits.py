"""What a GPU accepts in `kernel[grid, block, stream, shared_bytes]`."""

import math
import operator
from dataclasses import dataclass
from typing import Any

from tiling.errors import LaunchError

Dim3 = tuple[int, int, int]

WARP_SIZE = 32
MAX_THREADS_PER_BLOCK = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_SHARED_BYTES = 48 * 1024
MAX_LOCAL_BYTES = 512 * 1024
ALLOCATION_ALIGNMENT = 256  # bytes, as cudaMalloc's


@dataclass(frozen=True)
class LaunchShape:
    """A legal grid and block, both as (x, y, z), and the dynamic shared memory of a block."""

    grid: Dim3
    block: Dim3
    shared_bytes: int = 0

    @classmethod
    def of(cls, grid: Any, block: Any, shared_bytes: Any = 0) -> "LaunchShape":
        """Read a launch configuration as Numba does. Raise LaunchError if a GPU would refuse it."""
        shape = cls(_dim3("grid", grid), _dim3("block", block), _shared_bytes(shared_bytes))
        if shape.threads_per_block > MAX_THREADS_PER_BLOCK:
            raise LaunchError(
                f"block={block!r} has {shape.threads_per_block} threads, but a block holds at most "
                f"{MAX_THREADS_PER_BLOCK}. Use a smaller block, such as (16, 16), and more blocks."
            )
        _check_axes("block", shape.block, MAX_BLOCK)
        _check_axes("grid", shape.grid, MAX_GRID)
        return shape

    @property
    def threads_per_block(self) -> int:
        return math.prod(self.block)

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def ndim(self) -> int:
        """How many axes the launch uses: the last axis with more than one thread."""
        return max(
            (axis + 1 for axis in range(3) if self.grid[axis] * self.block[axis] > 1), default=1
        )

    def thread_at(self, number: int) -> Dim3:
        """The threadIdx of a block's n-th thread."""
        return _unflatten(number, self.block)

    def block_at(self, number: int) -> Dim3:
        """The blockIdx of the grid's n-th block."""
        return _unflatten(number, self.grid)

    def spell(self, position: Dim3) -> str:
        """A threadIdx or blockIdx as a learner writes it, without the axes that are not in use."""
        return str(position[0]) if self.ndim == 1 else str(position[: self.ndim])


def _unflatten(number: int, extent: Dim3) -> Dim3:
    rest, x = divmod(int(number), extent[0])
    z, y = divmod(rest, extent[1])
    return x, y, z


def _dim3(name: str, given: Any) -> Dim3:
    widths = list(given) if isinstance(given, tuple | list) else [given]
    if not 1 <= len(widths) <= 3:
        raise LaunchError(f"{name}={given!r} has {len(widths)} axes. Give one, two or three.")
    try:
        x, y, z = [*map(operator.index, widths), 1, 1][:3]
    except TypeError:
        raise LaunchError(
            f"{name}={given!r} must be an int or a tuple of ints. "
            "Note that / gives a float: round up with (n + width - 1) // width."
        ) from None
    if min(x, y, z) < 1:
        raise LaunchError(
            f"{name}={given!r} must be at least 1 along each axis. "
            "If it comes from a division, round up with (n + width - 1) // width."
        )
    return x, y, z


def _check_axes(name: str, widths: Dim3, limits: Dim3) -> None:
    for axis, width, limit in zip("xyz", widths, limits, strict=True):
        if width > limit:
            raise LaunchError(
                f"The {name} is {width} wide along {axis}, but a GPU allows at most {limit}. "
                "Spread it over another axis, or give each thread more work."
            )


def _shared_bytes(given: Any) -> int:
    try:
        size = operator.index(given)
    except TypeError:
        raise LaunchError(f"shared_bytes={given!r} must be a whole number of bytes.") from None
    if not 0 <= size <= MAX_SHARED_BYTES:
        raise LaunchError(
            f"shared_bytes={size} must be between 0 and {MAX_SHARED_BYTES} (48 KiB), "
            "which is all that a block gets. Stage smaller tiles."
        )
    return size
