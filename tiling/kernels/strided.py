"""The same work per thread as `tile`, interleaved so that a warp touches neighbouring cells.

A block spans the same patch of the output as in `tile`, but a thread's cells lie one block width
apart. After its patch, a block moves on by the width of the grid, so any grid is right.
"""

from typing import Any

from numba import cuda


@cuda.jit
def matmul_strided(a: Any, b: Any, c: Any, tile_width: int, tile_height: int) -> None:
    n_rows, n_cols = c.shape
    patch_height = cuda.blockDim.y * tile_height
    patch_width = cuda.blockDim.x * tile_width

    # The grid-stride loops: each runs once if the grid covers the matrix.
    for top in range(cuda.blockIdx.y * patch_height, n_rows, cuda.gridDim.y * patch_height):
        for left in range(cuda.blockIdx.x * patch_width, n_cols, cuda.gridDim.x * patch_width):
            end_row = min(top + patch_height, n_rows)  # the last patch may hang over the edge
            end_col = min(left + patch_width, n_cols)

            for row in range(top + cuda.threadIdx.y, end_row, cuda.blockDim.y):
                for col in range(left + cuda.threadIdx.x, end_col, cuda.blockDim.x):
                    total = c.dtype.type(0)  # a plain 0 would turn a float32 sum into float64
                    for k in range(a.shape[1]):
                        total += a[row, k] * b[k, col]
                    c[row, col] = total
