"""Shared, local and constant arrays, slices and atomics."""

import numpy as np
import pytest
from numba import cuda, float32, int32, int64

import tiling
from tiling.errors import LaunchError

WEIGHTS = np.array([[1, 10], [100, 1000]])


def test_shared_arrays_are_distinct_within_a_line_and_between_blocks(backend):
    @cuda.jit
    def kernel(out):
        a, b = cuda.shared.array(5, int32), cuda.shared.array(5, int32)
        t = cuda.threadIdx.x
        a[t], b[t] = cuda.grid(1), -t
        cuda.syncthreads()
        out[cuda.blockIdx.x, t, 0], out[cuda.blockIdx.x, t, 1] = a[4 - t], b[4 - t]

    out = np.full((40, 5, 2), 99)
    tiling.launch(kernel, 40, 5, out, backend=backend)
    assert (out[..., 0] == np.arange(200).reshape(40, 5)[:, ::-1]).all()
    assert (out[..., 1] == np.arange(-4, 1)).all()


def test_dynamic_shared_arrays_alias_each_other_but_not_static_ones(backend):
    @cuda.jit
    def kernel(out):
        fixed = cuda.shared.array(3, int32)
        floats, bits = cuda.shared.array(0, float32), cuda.shared.array(0, int32)
        t = cuda.threadIdx.x
        fixed[t] = 7
        floats[t] = 1
        floats[3:][t] = 2
        cuda.syncthreads()
        out[t, 0], out[t, 1], out[t, 2], out[t, 3] = fixed[t], bits[t], floats[5 - t], floats.size

    out = np.zeros((3, 4), np.int64)
    tiling.launch(kernel, 1, 3, out, shared_bytes=24, backend=backend)
    assert (out == [7, 0x3F800000, 2, 6]).all()
    with pytest.raises(LaunchError):
        tiling.launch(kernel, 1, 3, out, shared_bytes=48 * 1024, backend="emulator")


@pytest.mark.parametrize("size", [3, 500])
def test_local_arrays_are_private_across_a_barrier(backend, size):
    @cuda.jit
    def kernel(out):
        mine = cuda.local.array(size, int64)
        mine[:] = cuda.grid(1)
        cuda.syncthreads()
        out[cuda.grid(1)] = mine[cuda.threadIdx.x % size] + mine[-1]

    out = np.full(38, -1)
    tiling.launch(kernel, 2, 19, out, backend=backend)
    assert (out == 2 * np.arange(38)).all()


def test_constant_and_global_arrays(backend):
    @cuda.jit
    def kernel(out):
        x, y = cuda.grid(2)
        out[y, x] = cuda.const.array_like(WEIGHTS)[y, x] + WEIGHTS.T[y, x]

    out = np.zeros((2, 2), np.int64)
    tiling.launch(kernel, 1, (2, 2), out, backend=backend)
    assert (out == WEIGHTS + WEIGHTS.T).all()


def test_slices_are_views_and_negative_indices_wrap(backend):
    @cuda.jit
    def kernel(a, out):
        t = cuda.threadIdx.x
        column = a[::-2, t]
        out[t, 0] = column[1]
        out[t, 1] = a[-1 - t, -2]
        out[t, 2:] = len(a[t, 1:100])

    a, out = np.arange(35).reshape(7, 5), np.full((5, 4), -1)
    tiling.launch(kernel, 1, 5, a, out, backend=backend)
    assert out.tolist() == [[a[4, t], a[-1 - t, -2], 4, 4] for t in range(5)]


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32])
def test_atomics_lose_no_update_between_blocks(backend, dtype):
    @cuda.jit
    def kernel(cells, tickets):
        i = cuda.grid(1)
        tickets[i] = cuda.atomic.add(cells, (0, 0), 1)
        cuda.atomic.sub(cells, (0, 1), 2)
        cuda.atomic.max(cells, (1, 0), i)
        cuda.atomic.min(cells, (-1, -1), i + 3)

    cells, tickets = np.array([[0, 10**5], [0, 99]], dtype), np.zeros(33_000, dtype)
    tiling.launch(kernel, 1000, 33, cells, tickets, backend=backend)
    assert cells.tolist() == [[33_000, 34_000], [32_999, 3]]
    assert (np.sort(tickets) == np.arange(33_000)).all()


def test_integer_atomics(backend):
    @cuda.jit
    def kernel(cells):
        bit = 1 << cuda.threadIdx.x
        cuda.atomic.or_(cells, 0, bit)
        cuda.atomic.and_(cells, 1, ~bit)
        cuda.atomic.xor(cells, 2, 3)
        cuda.atomic.inc(cells, 3, 3)
        cuda.atomic.dec(cells, 4, 3)
        cuda.atomic.exch(cells, 5, 9)
        cuda.atomic.cas(cells, 6, cuda.threadIdx.x + 4, 1)

    cells = np.uint32([0, 255, 1, 0, 0, 0, 6])
    tiling.launch(kernel, 1, 5, cells, backend=backend)
    assert cells.tolist() == [31, 224, 2, 1, 3, 9, 1]


def test_a_spin_lock_lets_its_holder_run(backend):
    @cuda.jit
    def kernel(lock, total):
        while cuda.atomic.compare_and_swap(lock, 0, 1) != 0:
            pass
        cuda.threadfence()
        total[0] += 1
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)

    total = np.zeros(1)
    tiling.launch(kernel, 9, 40, np.zeros(1, np.int32), total, backend=backend)
    assert total[0] == 360
