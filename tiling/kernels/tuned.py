"""The algorithm of `register`, written for the compiler.

A block of 256 threads computes a patch of 128 x 128 cells, 8 x 8 per thread. The aim is a main
loop in which nearly every instruction is a multiply-add:

- Shifts and masks stand for // and %, which in Python also have to handle negative numbers.
- uint32(...) tells the compiler that an index is not negative, so it need not be wrapped.
- `while` stands for a `range` of run-time length, and the loop over a tile's terms is written out.
- A thread's cells are neighbours in shared memory, so that one instruction reads four of them.
- The next tiles travel from global memory while the block multiplies the current ones.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import config, cuda, uint32

# The shifts and masks below spell out these widths: they cannot be changed on their own.
BLOCK = 16
TILE = 8
PATCH = BLOCK * TILE
DEPTH = 8  # the terms of each sum that one pass stages
DOUBLE_DEPTH = 2 * DEPTH
LOADS = 4  # the cells of a, and of b, that a thread stages in one pass, 32 apart
PADDED_PATCH = PATCH + 4  # so that a warp's 8 x 4 cells of a land in 32 different banks


@cuda.jit(device=True)
def fetch_a(a: Any, first_row: int, k: int, cells: Any) -> None:
    """A warp reads 8 neighbouring terms from each of 4 rows. Cells beyond an edge count as 0."""
    for i in range(LOADS):
        row = uint32(first_row + 32 * i)
        inside = (row < uint32(a.shape[0])) & (uint32(k) < uint32(a.shape[1]))  # `and` branches
        cells[i] = a[row, uint32(k)] if inside else a.dtype.type(0)


@cuda.jit(device=True)
def fetch_b(b: Any, k: int, first_col: int, cells: Any) -> None:
    """A warp reads 32 neighbouring columns of one term. Cells beyond an edge count as 0."""
    for i in range(LOADS):
        col = uint32(first_col) + uint32(32 * i)  # one address, and four constant offsets
        inside = (uint32(k) < uint32(b.shape[0])) & (uint32(col) < uint32(b.shape[1]))
        cells[i] = b[uint32(k), col] if inside else b.dtype.type(0)


@cuda.jit(device=True)
def add_term(totals: Any, a_tiles: Any, b_tiles: Any, k: int, y: int, slot: int) -> None:
    """64 multiply-adds from 16 shared cells, which the compiler reads in four instructions."""
    for i in range(TILE):
        for j in range(TILE):
            totals[i, j] += a_tiles[k, y + i] * b_tiles[k, slot + (j >> 2) * 32 + (j & 3)]


@cache
def make_tuned(dtype: Any) -> Any:
    """The kernel for one type, such as np.float32. Launch it with blocks of (16, 16)."""
    # At 128 registers a thread, two blocks fit a multiprocessor. 64 sums of 8 bytes need more,
    # and Numba's simulator rejects the option.
    capped = np.dtype(dtype).itemsize == 4 and not config.ENABLE_CUDASIM

    @cuda.jit(**({"max_registers": 128} if capped else {}))
    def matmul_tuned(a: Any, b: Any, c: Any) -> None:
        # Each holds two tiles, which the passes use in turn. The tiles of a are transposed.
        a_tiles = cuda.shared.array((DOUBLE_DEPTH, PADDED_PATCH), dtype)
        b_tiles = cuda.shared.array((DOUBLE_DEPTH, PATCH), dtype)
        totals = cuda.local.array((TILE, TILE), dtype)
        a_next = cuda.local.array(LOADS, dtype)
        b_next = cuda.local.array(LOADS, dtype)

        top, left = cuda.blockIdx.y * PATCH, cuda.blockIdx.x * PATCH
        # The mask changes no value, but tells the compiler how small the indices below are.
        thread = (cuda.threadIdx.y * BLOCK + cuda.threadIdx.x) & 255
        warp, lane = thread >> 5, thread & 31
        lane_y, lane_x = lane >> 3, lane & 7

        # Computing. A warp has 32 rows by 64 columns; its lanes stand in 4 rows of 8. A thread has
        # 8 neighbouring rows from y, and every 8th column from x, so that writes to c coalesce.
        warp_top, warp_left = (warp >> 1) * 32, (warp & 1) * 64
        y, x = warp_top + lane_y * TILE, warp_left + lane_x
        slot = warp_left + lane_x * 4

        # Staging. In each 32 columns of b, columns 0, 8, 16 and 24 go to slots 0 to 3, columns
        # 1, 9, 17 and 25 to slots 4 to 7, and so on: a thread finds its own side by side.
        a_y, a_k = thread >> 3, thread & 7
        b_k, b_slot = warp, lane_x * 4 + lane_y

        for i in range(TILE):
            for j in range(TILE):
                totals[i, j] = 0

        start = uint32(0)
        fetch_a(a, top + a_y, a_k, a_next)
        fetch_b(b, b_k, left + lane, b_next)
        while start < uint32(a.shape[1]):
            half = start & DEPTH  # 0, 8, 0, 8, ...
            for i in range(LOADS):
                a_tiles[half + a_k, a_y + 32 * i] = a_next[i]
                b_tiles[half + b_k, b_slot + 32 * i] = b_next[i]

            start = uint32(start + DEPTH)
            fetch_a(a, top + a_y, start + a_k, a_next)
            fetch_b(b, start + b_k, left + lane, b_next)

            # One barrier is enough: while a slow thread still reads this half, a fast one can
            # only fill the other, and must then wait for it here.
            cuda.syncthreads()  # the sums below read cells that other threads filled

            add_term(totals, a_tiles, b_tiles, half + 0, y, slot)
            add_term(totals, a_tiles, b_tiles, half + 1, y, slot)
            add_term(totals, a_tiles, b_tiles, half + 2, y, slot)
            add_term(totals, a_tiles, b_tiles, half + 3, y, slot)
            add_term(totals, a_tiles, b_tiles, half + 4, y, slot)
            add_term(totals, a_tiles, b_tiles, half + 5, y, slot)
            add_term(totals, a_tiles, b_tiles, half + 6, y, slot)
            add_term(totals, a_tiles, b_tiles, half + 7, y, slot)

        for i in range(TILE):
            for j in range(TILE):
                row, col = top + y + i, left + x + 8 * j
                if row < c.shape[0] and col < c.shape[1]:
                    c[row, col] = totals[i, j]

    return matmul_tuned
