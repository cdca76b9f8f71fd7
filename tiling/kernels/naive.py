"""A thread per cell, with `threadIdx.x` along the columns.

Neighbouring threads now share a cell of `a` and touch neighbouring cells of `b` and `c`, so the
GPU coalesces a warp's 32 accesses into a few memory transactions.
"""

from typing import Any

from numba import cuda


@cuda.jit
def matmul_naive(a: Any, b: Any, c: Any) -> None:
    n_rows, n_cols = c.shape
    row = cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y
    col = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x

    if row < n_rows and col < n_cols:  # the last blocks may hang over the edge
        total = c.dtype.type(0)  # a plain 0 would turn a float32 sum into float64
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        c[row, col] = total
