"""A thread per tile: a rectangle of neighbouring cells.

First find the thread's place in the whole grid, then scale that by the size of a tile. The
parentheses matter: without them only `threadIdx` is scaled, and the blocks overlap.
"""

from typing import Any

from numba import cuda


@cuda.jit
def matmul_tile(a: Any, b: Any, c: Any, tile_width: int, tile_height: int) -> None:
    n_rows, n_cols = c.shape
    start_row = (cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y) * tile_height
    start_col = (cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x) * tile_width
    end_row = min(start_row + tile_height, n_rows)  # the last tile may hang over the edge
    end_col = min(start_col + tile_width, n_cols)

    for row in range(start_row, end_row):  # empty for a thread that starts beyond the edge
        for col in range(start_col, end_col):
            total = c.dtype.type(0)  # a plain 0 would turn a float32 sum into float64
            for k in range(a.shape[1]):
                total += a[row, k] * b[k, col]
            c[row, col] = total
