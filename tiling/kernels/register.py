"""Shared tiles, plus a tile of sums per thread that lives in registers.

`shared` reads two shared cells for each multiply-add. A thread that keeps 4 x 4 sums reads 4 + 4
cells for 16 of them. Its cells are interleaved with its neighbours', as in `strided`.
"""

from functools import cache
from typing import Any

from numba import cuda

DEPTH = 8  # the terms of each sum that one pass stages


@cache
def make_register(block: tuple[int, int], tile: tuple[int, int], dtype: Any) -> Any:
    """The kernel for one block and tile, both (x, y), and one type, such as np.float32."""
    (block_width, block_height), (tile_width, tile_height) = block, tile
    patch_width, patch_height = block_width * tile_width, block_height * tile_height

    @cuda.jit
    def matmul_register(a: Any, b: Any, c: Any) -> None:
        a_tile = cuda.shared.array((patch_height, DEPTH), dtype)
        b_tile = cuda.shared.array((DEPTH, patch_width), dtype)
        # The compiler keeps a local array in registers once it has unrolled the loops over it.
        totals = cuda.local.array((tile_height, tile_width), dtype)

        n_rows, n_cols = c.shape
        n_terms = a.shape[1]
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        top, left = cuda.blockIdx.y * patch_height, cuda.blockIdx.x * patch_width
        thread, n_threads = ty * block_width + tx, block_width * block_height

        zero = dtype(0)
        for i in range(tile_height):
            for j in range(tile_width):
                totals[i, j] = zero

        for start in range(0, n_terms, DEPTH):
            for cell in range(thread, patch_height * DEPTH, n_threads):
                y, k = cell // DEPTH, cell % DEPTH
                inside = top + y < n_rows and start + k < n_terms
                a_tile[y, k] = a[top + y, start + k] if inside else zero
            for cell in range(thread, DEPTH * patch_width, n_threads):
                k, x = cell // patch_width, cell % patch_width
                inside = start + k < n_terms and left + x < n_cols
                b_tile[k, x] = b[start + k, left + x] if inside else zero
            cuda.syncthreads()  # the sums below read cells that other threads filled

            for k in range(DEPTH):
                for i in range(tile_height):
                    a_cell = a_tile[ty + i * block_height, k]
                    for j in range(tile_width):
                        totals[i, j] += a_cell * b_tile[k, tx + j * block_width]
            cuda.syncthreads()  # the next pass overwrites cells that a slower thread still needs

        for i in range(tile_height):
            for j in range(tile_width):
                row, col = top + ty + i * block_height, left + tx + j * block_width
                if row < n_rows and col < n_cols:
                    c[row, col] = totals[i, j]

    return matmul_register
