"""`profile` against an oracle that steps whole warps through each kernel with NumPy."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda, float32, float64

import tiling
from tiling.emulator.program import program_for
from tiling.errors import KernelError, NotModelledError, OutOfBoundsError
from tiling.model import warp_requests


def warps(count):
    return [np.arange(first, min(first + 32, count)) for first in range(0, count, 32)]


def sectors(cells, size=4):
    return len({cell * size // 32 for cell in cells})


def wavefronts(cells):
    return max(Counter(cell % 32 for cell in set(cells)).values())


def loads(requests):
    requests = [cells for cells in requests if len(cells)]
    return len(requests), sum(map(sectors, requests))


def ladder(name, m, k, n, **options):
    launch = tiling.KERNELS[name].configure((m, n), np.float32, **options)
    a, b, c = (np.zeros(shape, np.float32) for shape in ((m, k), (k, n), (m, n)))
    return launch.kernel, launch.grid, launch.block, *launch.args(a, b, c)


@cuda.jit
def gather(a, index, rounds, out):
    """Lanes differ in how often they go round, and in which rounds they load."""
    staged = cuda.shared.array(128, float32)
    thread, total = cuda.threadIdx.x, float32(0)
    for k in range(rounds[thread]):
        if index[k, thread] >= 0:
            total += a[index[k, thread]]
            staged[index[k, thread]] = total
    out[thread] = total


@given(seed=st.integers(0, 2**32), threads=st.integers(1, 100), idle=st.integers(0, 300))
def test_divergent_lanes_meet_round_by_round(seed, threads, idle):
    random = np.random.default_rng(seed)
    index, rounds = random.integers(-idle, 128, (6, threads)), random.integers(0, 7, threads)
    a, out = np.ones(128, np.float32), np.zeros(threads, np.float32)
    found = tiling.profile(gather, 1, threads, a, index, rounds, out)

    requests = [
        index[k, lanes][(k < rounds[lanes]) & (index[k, lanes] >= 0)]
        for lanes in warps(threads)
        for k in range(6)
    ]
    of_a = [(each.requests, each.transactions) for each in found.accesses if each.array == "a"]
    assert (of_a or [(0, 0)]) == [loads(requests)]
    assert found.shared_store_wavefronts == sum(wavefronts(r) for r in requests if len(r))
    assert found.float32_ops == sum(map(len, requests))
    assert not found.sampled


def tile_oracle(m, k, n, block, tile):
    requests = Counter()
    for top, left in np.ndindex(-(-m // (block[1] * tile[1])), -(-n // (block[0] * tile[0]))):
        for lanes in warps(block[0] * block[1]):
            for i, j in np.ndindex(tile[::-1]):
                row = (top * block[1] + lanes // block[0]) * tile[1] + i
                col = (left * block[0] + lanes % block[0]) * tile[0] + j
                row, col = (each[(row < m) & (col < n)] for each in (row, col))
                for term in range(min(k, 8) * bool(len(row))):  # alignment repeats every 8 terms
                    cost = sectors(row * k + term) + sectors(term * n + col)
                    requests.update(loads=2 * len(range(term, k, 8)))
                    requests.update(load_sectors=cost * len(range(term, k, 8)))
                requests.update(stores=bool(len(row)), store_sectors=sectors(row * n + col))
    return [requests[name] for name in ("loads", "load_sectors", "stores", "store_sectors")]


def global_counters(found):
    kinds, units = ("load", "store"), ("requests", "sectors")
    return [getattr(found, f"global_{kind}_{unit}") for kind in kinds for unit in units]


@pytest.mark.parametrize(
    "shape, block, tile",
    [((1, 1, 1), (16, 16), (2, 2)), ((33, 70, 5), (8, 5), (1, 3)), ((15, 9, 77), (12, 4), (3, 2))],
)
def test_a_small_launch_is_counted_exactly(shape, block, tile):
    found = tiling.profile(*ladder("tile", *shape, block=block, tile=tile))
    assert global_counters(found) == tile_oracle(*shape, block, tile)
    assert (found.float32_ops, found.float64_ops) == (2 * np.prod(shape), 0)
    assert found.origin == "counted"


@pytest.mark.parametrize("shape", [(150, 4096, 136), (131, 20001, 77)])
def test_a_sample_includes_the_edge_blocks(shape):
    found = tiling.profile(*ladder("tile", *shape, block=(8, 8), tile=(2, 1)))
    assert found.origin == "sampled"
    assert found.float32_ops == 2 * np.prod(shape)
    assert global_counters(found) == pytest.approx(tile_oracle(*shape, (8, 8), (2, 1)), rel=0.02)


def test_a_sample_finds_where_an_oversized_grid_goes_idle():
    kernel, _, block, *args = ladder("naive", 500, 512, 300)
    found = tiling.profile(kernel, (100, 100), block, *args)
    assert found.sampled
    assert found.float32_ops == pytest.approx(2 * 500 * 512 * 300, rel=0.02)


@cuda.jit
def disc(out):
    x, y = cuda.grid(2)
    if (x - 800) ** 2 + (y - 800) ** 2 < 600**2:
        out[y, x] += float32(1)


def test_a_sample_finds_work_that_no_corner_of_the_grid_has():
    found = tiling.predict(disc, (100, 100), (16, 16), np.zeros((1600, 1600), np.float32)).profile
    assert found.sampled
    assert found.float32_ops == pytest.approx(np.pi * 600**2, rel=0.1)


def test_a_long_sum_is_counted_in_full_though_most_of_it_is_skipped():
    found = tiling.profile(*ladder("strided", 700, 1001, 600, grid=1))
    assert found.float32_ops == 2 * 700 * 1001 * 600
    assert found.global_load_requests == pytest.approx(2 * 1001 * 350 * 38, rel=0.02)


@cuda.jit(device=True)
def cell(a, index):
    return a[index]


@cuda.jit
def branches(a, out):
    thread = cuda.threadIdx.x
    total = cell(a, thread) if thread % 2 else cell(a, 32 + thread)
    k = 0
    while k < 4:
        k += 1
        if (thread + k) % 4 == 0:
            continue
        total += out[k * 32 + thread]
    out[thread] = total


def test_two_calls_are_two_requests_and_continue_rejoins_the_warp():
    found = tiling.profile(branches, 1, 32, np.ones(64, np.float32), np.zeros(160, np.float32))
    loaded = {each.array: each.requests for each in found.accesses if each.kind == "load"}
    assert loaded == {"a": 2, "out": 4}


@cuda.jit
def nested_whiles(a, out):
    thread, i = cuda.threadIdx.x, 0
    while i < 2:
        k = 0
        while k < (3 if thread % 2 == i else 1):
            out[thread] += a[k]
            k += 1
        i += 1


def test_lanes_meet_again_after_an_inner_loop():
    found = tiling.profile(nested_whiles, 1, 32, np.ones(3), np.zeros(32))
    assert found.global_store_requests == 6


@pytest.mark.parametrize("width, per_store", [(32, 32), (33, 2)])
def test_a_float64_transpose_has_the_published_wavefronts(width, per_store):
    # Nsight Compute gives 32.5 and 2.5, with noise: github.com/eduardo4jesus/cuda-training-series.
    @cuda.jit
    def transpose(a, out):
        tile = cuda.shared.array((32, width), float64)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        tile[x, y] = a[y, x]
        cuda.syncthreads()
        out[y, x] = tile[y, x]

    found = tiling.profile(transpose, 3, (32, 32), np.ones((32, 32)), np.zeros((32, 32)))
    assert (found.shared_store_requests, found.shared_store_wavefronts) == (96, 96 * per_store)
    assert (found.shared_load_wavefronts, found.global_load_sectors) == (96 * 2, 96 * 8)
    assert (found.bank_conflicts, found.barriers) == (96 * (per_store - 2), 3)
    (store,) = (each for each in found.accesses if (each.space, each.kind) == ("shared", "store"))
    assert np.diff(store.example.addresses).tolist() == [8 * width] * 31


def test_neighbouring_shared_loads_merge_as_on_an_h100():
    # For each warp and phase 64 loads become 40, of 48 wavefronts: HamzaElshafie/h100_gemm.
    found = tiling.profile(*ladder("shared", 32, 32, 32, block=32))
    merged = found.merged_shared_loads, found.merged_shared_load_wavefronts
    assert (found.shared_load_requests, *merged) == (32 * 64, 32 * 40, 32 * 48)


def test_tuned_is_coalesced_and_free_of_bank_conflicts():
    found = tiling.profile(*ladder("tuned", 128, 24, 256))
    assert (found.excess_sectors, found.bank_conflicts, found.idle_lanes) == (0, 0, 0)
    assert found.global_load_sectors == 4 * found.global_load_requests > 0
    assert found.shared_load_wavefronts == found.shared_load_requests > 0
    # The same holds for the 16-byte loads that the compiler makes of them.
    assert found.merged_shared_loads == 2 * 8 * 24 * 4
    assert found.merged_shared_load_wavefronts <= 4 * found.merged_shared_loads


@cuda.jit
def mixed(a, out):
    staged = cuda.shared.array(0, float32)
    thread = cuda.threadIdx.x
    if thread < 8:
        staged[thread] = a[thread] * a[thread]
        cuda.atomic.add(out, 0, staged[thread] * 2)


def test_lines_types_atomics_and_idle_lanes():
    a, out = np.ones(8, np.float32), np.zeros(1)
    found = tiling.profile(mixed, 2, 32, a, out, shared_bytes=32)
    square, update = (line for line in found.lines if line.accesses)
    assert (square.float32_ops, square.float64_ops, square.idle_fraction) == (16, 0, 0.75)
    assert (update.float32_ops, update.float64_ops, update.global_atomic_requests) == (0, 32, 2)
    assert square.accesses[0].example.addresses == (*range(0, 32, 4), *[None] * 24)
    assert found.arithmetic_intensity == 48 / (6 * 32)
    assert found.to_frame().float64_ops.sum() == 32
    assert out[0] == 0
    assert square.source in repr(found)


def test_no_thread_runs_twice_on_the_same_arrays():
    @cuda.jit
    def append(lengths, lists):
        i = cuda.grid(1)
        lists[i, lengths[i]] = 1
        lengths[i] += 1

    for block in (8, 96):
        found = tiling.profile(append, 2, block, np.zeros(192, int), np.zeros((192, 1)))
        assert found.global_store_requests == 4 * -(-block // 32)


def test_source_stays_text_in_a_notebook():
    @cuda.jit
    def compare(a):
        a[0] = a[0] < a[1]

    assert "a[0] &lt; a[1]" in tiling.profile(compare, 1, 1, np.zeros(2))._repr_html_()


@cuda.jit
def one_too_far(a, out):
    total = float32(0)
    for k in range(a.size + 1):
        total += a[k]
    out[cuda.grid(1)] = total


@cuda.jit
def endless(a, out):
    while a[0] == 0:
        out[0] += 1


@cuda.jit
def diverging(a, out):
    if cuda.threadIdx.x < 4:
        cuda.syncthreads()
    else:
        cuda.syncthreads()


ZERO = np.array(0)


@cuda.jit
def unmodelled(a, out):
    out[0] = a[ZERO]


@pytest.mark.parametrize("tool", [tiling.profile, tiling.predict])
@pytest.mark.parametrize(
    "kernel, error",
    [
        (one_too_far, OutOfBoundsError),
        (endless, KernelError),
        (diverging, KernelError),
        (unmodelled, NotModelledError),
    ],
)
def test_refusals(tool, kernel, error, monkeypatch):
    monkeypatch.setattr(warp_requests, "MOST_ROUNDS", 10**6)
    with pytest.raises(error):
        tool(kernel, 2, 32, np.zeros(10**6, np.float32), np.zeros(64, np.float32))


def test_a_long_loop_is_still_a_range():
    """Python starts one with an extra instruction, which makes it look like a `while`."""
    body = "\n        ".join(f"cells[{n}] += k" for n in range(40))
    known = {}
    exec(f"def long(cells):\n    for k in range(3):\n        {body}", known)
    program = program_for(cuda.jit(known["long"]), [np.zeros(40)])
    assert [loop.rounds for each in program.layout.functions for loop in each.loops] == [3]
