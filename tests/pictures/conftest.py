"""Small checked launches, shared by the tests of every view."""

import numpy as np
import pytest
from numba import cuda, float32

import tiling


@cuda.jit
def fill_tiles(c, width):
    top = (cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y) * width
    left = (cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x) * width
    for row in range(top, min(top + width, c.shape[0])):
        for col in range(left, min(left + width, c.shape[1])):
            c[row, col] = 1


@cuda.jit
def spill(c, n, width):
    x, y = cuda.grid(2)
    for row in range(y * width, (y + 1) * width):
        for col in range(x * width, (x + 1) * width):
            c[row * n + col] = 1  # </script><img src=x onerror="document.title='hit'"> <!-- $x^$


@cuda.jit
def mirror(a, c, waits):
    tile = cuda.shared.array(4, float32)
    t = cuda.threadIdx.x
    i = cuda.grid(1)
    tile[t] = a[i]
    if waits:
        cuda.syncthreads()
    c[i] = tile[3 - t]


def check_tiles(shape, grid, block, width):
    c = np.full(shape, np.nan, np.float32)
    return tiling.check(fill_tiles, grid, block, c, width, out=c)


def check_mirror(waits):
    a, c = np.arange(10, 22, dtype=np.float32), np.full(12, np.nan, np.float32)
    return tiling.check(mirror, 3, 4, a, c, waits, out=c)


@pytest.fixture(scope="session")
def tiles():
    """Checks `fill_tiles`, given (shape, grid, block, width)."""
    return check_tiles


@pytest.fixture(scope="session")
def spilled():
    """Four unclipped 4 x 4 tiles on a flat matrix of 5 rows and 7 columns."""
    c = np.full(35, np.nan, np.float32)
    return tiling.check(spill, (1, 1), (2, 2), c, 7, 4, out=c)


@pytest.fixture(scope="session")
def mirrored():
    return check_mirror(True)


@pytest.fixture(scope="session")
def racy():
    return check_mirror(False)


@pytest.fixture(scope="session")
def refused():
    return check_tiles((4, 4), 1, (64, 64), 1)
