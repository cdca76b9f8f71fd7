"""A thread per cell, with `threadIdx.x` along the rows.

The 32 threads of a warp are neighbours in `threadIdx.x`. Here they take different rows, so their
cells lie a whole row apart in memory, and each needs a memory transaction of its own.
"""

from typing import Any

from numba import cuda


@cuda.jit
def matmul_uncoalesced(a: Any, b: Any, c: Any) -> None:
    n_rows, n_cols = c.shape
    row = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    col = cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y

    if row < n_rows and col < n_cols:  # the last blocks may hang over the edge
        total = c.dtype.type(0)  # a plain 0 would turn a float32 sum into float64
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        c[row, col] = total
