"""Blocks stage tiles of `a` and `b` in shared memory.

The threads in a row of a block all read the same cells of `a`, and those in a column the same
cells of `b`. So the block fetches each cell from global memory once, and shares it.
"""

from functools import cache
from typing import Any

from numba import cuda


@cache
def make_shared(block_width: int, block_height: int, dtype: Any) -> Any:
    """The kernel for one block and one type, such as np.float32: shared arrays need constants."""
    depth = min(block_width, block_height)  # so that no thread stages more than one cell of each

    @cuda.jit
    def matmul_shared(a: Any, b: Any, c: Any) -> None:
        a_tile = cuda.shared.array((block_height, depth), dtype)
        b_tile = cuda.shared.array((depth, block_width), dtype)

        n_rows, n_cols = c.shape
        n_terms = a.shape[1]
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        row = cuda.blockIdx.y * block_height + ty
        col = cuda.blockIdx.x * block_width + tx

        # A thread beyond the edge must not return: it stages cells that others need.
        zero = dtype(0)
        total = zero
        for start in range(0, n_terms, depth):
            if tx < depth:
                inside = row < n_rows and start + tx < n_terms
                a_tile[ty, tx] = a[row, start + tx] if inside else zero
            if ty < depth:
                inside = start + ty < n_terms and col < n_cols
                b_tile[ty, tx] = b[start + ty, col] if inside else zero
            cuda.syncthreads()  # the sum below reads cells that other threads filled

            for k in range(depth):
                total += a_tile[ty, k] * b_tile[k, tx]
            cuda.syncthreads()  # the next pass overwrites cells that a slower thread still needs

        if row < n_rows and col < n_cols:
            c[row, col] = total

    return matmul_shared
