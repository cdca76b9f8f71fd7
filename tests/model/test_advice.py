"""Each piece of advice is given for its cause, and following it shortens the predicted time."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda, float32, int32

import tiling
from benchmarks.published import pattern_twins
from tiling.model.gpus import GPUS, gpu_of_device

N = 2**22
TABLE = np.arange(256, dtype=np.float32)
ZEROS, SCATTERED = np.zeros(N, np.int32), np.random.default_rng(0).integers(0, 256, N, np.int32)


def twin(name, grid, block, n=N, dtype="float32", data="zeros", gpu="T4", **options):
    pattern = {"sum": "reduction", "histogram": "histogram"}.get(name.partition("_")[0], "")
    row = SimpleNamespace(kernel=name, dtype=dtype, n=n, language="c", pattern=pattern)
    options |= {"grid": grid, "block": block, "bins": 256, "data": data}
    return tiling.predict(*pattern_twins.launch(row, options), shared_bytes=1024, gpu=gpu)


def rung(name, n=1024, **widths):
    a = np.zeros((n, n), np.float32)
    launch = tiling.KERNELS[name].configure(a.shape, a.dtype, **widths)
    return tiling.predict(launch.kernel, launch.grid, launch.block, *launch.args(a, 0 * a, 0 * a))


def one_bin(copies):
    @cuda.jit
    def histogram(values, counts):
        bins, t = cuda.shared.array((256, copies), int32), cuda.threadIdx.x
        bins[t] = 0
        cuda.syncthreads()
        for i in range(cuda.grid(1), len(values), cuda.gridsize(1)):
            cuda.atomic.add(bins, (values[i], t % copies), 1)
        cuda.syncthreads()
        cuda.atomic.add(counts, t, bins[t].sum())

    return tiling.predict(histogram, 160, 256, ZEROS, np.zeros(256, np.int32))


def look_up(is_constant):
    @cuda.jit
    def kernel(values, table, out):
        constant, i, total = cuda.const.array_like(TABLE), cuda.grid(1), float32(0)
        for k in range(8):
            total += constant[values[i] ^ k] if is_constant else table[values[i] ^ k]
        out[i] = total

    return tiling.predict(kernel, N // 256, 256, SCATTERED, TABLE, np.zeros(N, np.float32))


def polynomial(grid, block, dtype=np.float32, n=N):
    @cuda.jit
    def kernel(x):
        for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
            value = total = x[i]
            for _ in range(128):
                total = total * value + value
            x[i] = total

    return tiling.predict(kernel, grid, block, np.zeros(n, dtype))


histogram = partial(twin, dtype="int32", data="uniform")
square = partial(twin, grid=(64, 64), block=(32, 32), n=2048, rows=2048, gpu="2080ti")
summing = partial(twin, grid=N // 256, block=256, gpu="a100")
CURES = {
    "private bins, or": (
        partial(histogram, "histogram_global", 160, 256),
        partial(histogram, "histogram_shared", 160, 256),
    ),
    "private sum": (partial(summing, "sum_atomic_each"), partial(summing, "sum_atomic")),
    "private bins, as in": (partial(one_bin, 1), partial(one_bin, 8)),
    "fewer blocks": (
        partial(histogram, "histogram_shared_every_bin", N // 64, 64),
        partial(histogram, "histogram_shared_every_bin", 640, 64),
    ),
    "constant array": (partial(look_up, True), partial(look_up, False)),
    "same branches": (partial(summing, "sum_modulo"), partial(summing, "sum_halving")),
    "every barrier": (
        partial(summing, "sum_halving"),
        partial(summing, "sum_shuffle", grid=N // 256 // 8, LOADS=8),
    ),
    "pad the rows": (partial(square, "transpose_tile"), partial(square, "transpose_tile", PAD=1)),
    "sectors where": (partial(rung, "uncoalesced"), partial(rung, "naive")),
    "tile of sums": (partial(rung, "shared"), partial(rung, "register")),
    "range on line": (partial(rung, "naive"), partial(rung, "shared")),
    "use float32": (partial(polynomial, 640, 256, np.float64), partial(polynomial, 640, 256)),
    "multiprocessors busy": (partial(polynomial, 10, 1024), partial(polynomial, 160, 64)),
    "second block": (partial(polynomial, 41, 1024), partial(polynomial, 41 * 8, 128)),
    "lanes idle:": (partial(polynomial, 640, 8), partial(polynomial, 640, 256)),
    "too few warps": (partial(polynomial, 40, 32), partial(polynomial, 640, 64)),
}


@pytest.mark.parametrize("advice", CURES)
def test_following_the_advice_helps(advice):
    before, after = (predict() for predict in CURES[advice])
    assert advice in before.advice
    assert after.time_ms < before.time_ms / 1.1


def test_each_step_of_the_reduction_ladder_pays():
    times = [
        summing(f"sum_{name}", grid=8 * N // 256 // cells, n=8 * N).time_ms
        for name, cells in {"modulo": 1, "strided": 1, "halving": 1, "two_loads": 2}.items()
    ]
    times.append(summing("sum_last_warp", grid=8 * N // 512, n=8 * N).time_ms)
    times.append(summing("sum_shuffle", grid=1024, n=8 * N).time_ms)
    assert times == sorted(times, reverse=True)


def test_a_warp_adds_integers_to_a_known_cell_at_once():
    floats, integers = (summing("sum_atomic_each", dtype=each) for each in ("float32", "int32"))
    assert floats.terms["atomics"] == pytest.approx(3 * N / 1.41e6)
    assert integers.time_ms < floats.time_ms / 5


def test_an_unlisted_gpu_describes_itself():
    device = SimpleNamespace(compute_capability=(8, 7), MULTIPROCESSOR_COUNT=16, CLOCK_RATE=1300e3)
    vars(device).update(MEMORY_CLOCK_RATE=3200e3, GLOBAL_MEMORY_BUS_WIDTH=256, L2_CACHE_SIZE=2**22)
    gpu = gpu_of_device("Orin", device)
    assert (gpu.name, gpu.compute_capability, gpu.sms) == ("Orin", (8, 6), 16)
    assert (gpu.clock_mhz, gpu.dram_gbs) == (1300, 204.8)
    assert gpu_of_device("Tesla T4", device) is GPUS["T4"]


def test_a_prediction_does_not_depend_on_where_the_host_puts_an_array():
    @tiling.cuda.jit
    def count(values, bins):
        tiling.cuda.atomic.add(bins, values[tiling.cuda.grid(1)], 1)

    values = np.random.default_rng(0).integers(0, 128, 2**18, np.uint8)
    times = [
        tiling.predict(count, 1024, 256, values, np.zeros(128 + 64 * n, "i4")) for n in range(9)
    ]
    assert max(each.time_ms for each in times) < 1.01 * min(each.time_ms for each in times)
