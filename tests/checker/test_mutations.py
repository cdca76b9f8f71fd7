"""The ladder is clean, and each way of breaking it is caught for the right reason."""

import inspect
import sys
from dataclasses import replace

import numpy as np
import pytest

import tiling


def check_product(setup, shape, dtype=np.float32):
    m, k, n = shape
    rng = np.random.default_rng(0)
    a, b = (rng.integers(1, 9, size).astype(dtype) for size in ((m, k), (k, n)))
    c = np.full((m, n), -7, dtype)
    args = setup.args(a, b, c)
    return tiling.check(setup.kernel, setup.grid, setup.block, *args, out=c, expected=a @ b)


@pytest.mark.parametrize("name", tiling.KERNELS)
def test_the_ladder_is_clean(name):
    for m, k, n in [(1, 1, 1), (15, 4, 17), (33, 70, 5), (130, 19, 129)]:
        report = check_product(tiling.KERNELS[name].configure((m, n), np.float32), (m, k, n))
        assert report.findings == [], str(report)


def mutant(name, old, new, shape):
    setup = tiling.KERNELS[name].configure(shape, np.float32)
    source = inspect.getsource(sys.modules[f"tiling.kernels.{name}"])
    assert old in source
    namespace = {}
    exec(source.replace(old, new, 1), namespace)
    factories = {"shared": (*setup.block, np.float32), "tuned": (np.float32,)}
    if name in factories:
        return replace(setup, kernel=namespace[f"make_{name}"](*factories[name]))
    return replace(setup, kernel=namespace[f"matmul_{name}"])


@pytest.mark.parametrize(
    "name, old, new, kind, array",
    [
        ("naive", "row < n_rows and ", "", "out-of-bounds", "a"),
        ("naive", "col < n_cols", "col <= n_cols", "out-of-bounds", "b"),
        ("naive", "col < n_cols", "col < n_cols - 1", "unwritten-output", "c"),
        ("naive", "b[k, col]", "b[k - 1, col]", "negative-index", "b"),
        ("naive", "range(a.shape[1])", "range(1, a.shape[1])", "wrong-value", "c"),
        ("naive", "cuda.blockIdx.x * cuda.blockDim.x + ", "", "unwritten-output", "c"),
        (
            "tile",
            "min(start_row + tile_height, n_rows)",
            "start_row + tile_height",
            "out-of-bounds",
            "a",
        ),
        ("tile", "start_col + tile_width,", "start_col + tile_width + 1,", "race", "c"),
        ("shared", "cuda.syncthreads()  # the sum", "pass  #", "race", "b_tile"),
        ("shared", "cuda.syncthreads()  # the next", "pass  #", "race", "b_tile"),
        ("shared", "cuda.syncthreads()  # the next", "cuda.syncwarp()  #", "race", "b_tile"),
        (
            "shared",
            "if tx < depth:",
            "if tx < depth and start + tx < 9:",
            "uninitialized-read",
            "a_tile",
        ),
        (
            "shared",
            "total = zero\n",
            "total = zero\n        if row >= n_rows: return\n",
            "barrier-divergence",
            None,
        ),
        ("shared", "b_tile[k, tx]", "b_tile[k, tx + 1]", "out-of-bounds", "b_tile"),
        ("tuned", "half = start & DEPTH", "half = start & 0", "race", "b_tiles"),
        ("tuned", "totals[i, j] = 0", "totals[i, 0] = 0", "uninitialized-read", "totals"),
        ("tuned", "start = uint32(start + DEPTH)", "pass", "timeout", None),
    ],
)
def test_a_mutant_leads_with_its_cause(name, old, new, kind, array):
    report = check_product(mutant(name, old, new, (37, 35)), (37, 21, 35))
    assert report.faults[0].kind == kind, str(report)
    assert array in [fault.array for fault in report.faults if fault.kind == kind]
