"""The algorithm of `register`, written for the compiler."""

from functools import cache
from typing import Any

import numpy as np
from numba import config, cuda, uint32

BLOCK = 16
TILE = 8
PATCH = BLOCK * TILE
DEPTH = 8
PADDED_PATCH = PATCH + 4
SHARE = 4


@cuda.jit(device=True)
def fetch(
    a: Any, b: Any, a_row: int, a_k: int, b_k: int, b_col: int, a_next: Any, b_next: Any
) -> None:
    n_rows, n_terms = a.shape
    n_cols = b.shape[1]
    for i in range(SHARE):
        row, col = uint32(a_row + 32 * i), uint32(b_col + 32 * i)
        a_next[i] = 0
        b_next[i] = 0
        if (row < uint32(n_rows)) & (uint32(a_k) < uint32(n_terms)):
            a_next[i] = a[row, uint32(a_k)]
        if (col < uint32(n_cols)) & (uint32(b_k) < uint32(n_terms)):
            b_next[i] = b[uint32(b_k), col]


@cuda.jit(device=True)
def add_term(totals: Any, a_tiles: Any, b_tiles: Any, side: int, k: int, y: int, x: int) -> None:
    for i in range(TILE):
        for j in range(TILE):
            totals[i, j] += a_tiles[side, k, y + i] * b_tiles[side, k, x + (j >> 2) * 32 + (j & 3)]


@cache
def make_tuned(dtype: Any) -> Any:
    cap = {} if config.ENABLE_CUDASIM or np.dtype(dtype).itemsize > 4 else {"max_registers": 128}

    @cuda.jit(**cap)
    def matmul_tuned(a: Any, b: Any, c: Any) -> None:
        a_tiles = cuda.shared.array((2, DEPTH, PADDED_PATCH), dtype)
        b_tiles = cuda.shared.array((2, DEPTH, PATCH), dtype)
        totals = cuda.local.array((TILE, TILE), dtype)
        a_next = cuda.local.array(SHARE, dtype)
        b_next = cuda.local.array(SHARE, dtype)

        thread = (cuda.threadIdx.y * BLOCK + cuda.threadIdx.x) & 255
        warp, lane = thread >> 5, thread & 31
        top, left = cuda.blockIdx.y * PATCH, cuda.blockIdx.x * PATCH
        a_y, a_k = thread >> 3, thread & 7
        b_slot = (lane & 7) * 4 + (lane >> 3)
        y = (warp >> 1) * 32 + (lane >> 3) * TILE
        warp_x, lane_x = (warp & 1) * 64, lane & 7
        x = warp_x + lane_x * 4

        for i in range(TILE):
            for j in range(TILE):
                totals[i, j] = 0

        fetch(a, b, top + a_y, a_k, warp, left + lane, a_next, b_next)
        start = uint32(0)
        while start < uint32(a.shape[1]):
            side = (start >> 3) & 1
            for i in range(SHARE):
                a_tiles[side, a_k, a_y + 32 * i] = a_next[i]
                b_tiles[side, warp, b_slot + 32 * i] = b_next[i]
            cuda.syncthreads()
            start = uint32(start + DEPTH)
            fetch(a, b, top + a_y, start + a_k, start + warp, left + lane, a_next, b_next)
            add_term(totals, a_tiles, b_tiles, side, 0, y, x)
            add_term(totals, a_tiles, b_tiles, side, 1, y, x)
            add_term(totals, a_tiles, b_tiles, side, 2, y, x)
            add_term(totals, a_tiles, b_tiles, side, 3, y, x)
            add_term(totals, a_tiles, b_tiles, side, 4, y, x)
            add_term(totals, a_tiles, b_tiles, side, 5, y, x)
            add_term(totals, a_tiles, b_tiles, side, 6, y, x)
            add_term(totals, a_tiles, b_tiles, side, 7, y, x)

        for i in range(TILE):
            for j in range(TILE):
                row, col = uint32(top + y + i), uint32(left + warp_x + lane_x + 8 * j)
                if row < uint32(c.shape[0]) and col < uint32(c.shape[1]):
                    c[row, col] = totals[i, j]

    return matmul_tuned
