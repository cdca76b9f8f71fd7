import itertools
import time
from unittest import mock

import numpy as np
import pytest
from numba import cuda

import tiling
from tiling.feeding import matmul_in_panels


@cuda.jit
def triple_slowly(x, y, spins):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for col in range(x.shape[1]):
            y[i, col] = 0
            for _ in range(spins):
                y[i, col] += 1
            y[i, col] += 3 * x[i, col] - spins


@cuda.jit
def running_total(x, total, y):
    for i in range(x.shape[0]):
        total[0] += x[i]
    y[0] = total[0]


@pytest.fixture
def triple(backend, rng):
    def compute(x, y, stream):
        spins = int(rng.choice([0, 300, 30_000]))
        tiling.launch(triple_slowly, 1, 32, x, y, spins, stream=stream, backend=backend)

    return compute


def numbered(*lengths):
    return [
        np.full((n, 3), i, np.float32) + np.arange(3, dtype=np.float32)
        for i, n in enumerate(lengths)
    ]


def assert_tripled(results, batches):
    assert [r.tolist() for r in results] == [(3 * batch).tolist() for batch in batches]


@pytest.mark.parametrize("buffers", [1, 2, 3, 20])
def test_random_delays_change_nothing(backend, rng, triple, buffers):
    batches = numbered(5, 5, 1, 9, 0, 5, 5, 2)

    def dawdle(value):
        time.sleep(rng.choice([0, 0.003]))
        return value

    with tiling.timeline(backend=backend) as t:
        loaded = tiling.prefetch(lambda i: time.sleep(i % 3 / 500) or batches[i], range(8))
        results = [dawdle(r) for r in tiling.pipeline(triple, loaded, buffers, backend=backend)]
    assert_tripled(results, batches)  # after all have come, so none was overwritten
    assert not t.faults


def test_kernels_run_in_order_and_may_change_shape_and_dtype(backend, device):
    total = device.to_device(np.zeros(1, np.int64))

    def compute(x, y, stream):
        tiling.launch(running_total, 1, 1, x, total, y, stream=stream, backend=backend)

    batches = [np.full(4, n, np.uint8) for n in (100, 200, 50)]
    options = {"result_shape": lambda _: 1, "result_dtype": np.int64, "backend": backend}
    with tiling.timeline(backend=backend) as t:
        results = list(tiling.pipeline(compute, batches, 3, **options))
    assert [r.tolist() for r in results] == [[400], [1200], [1400]]
    assert not t.faults


@pytest.mark.parametrize("buffers", [1, 2, 4])
def test_later_batches_are_queued_before_a_result_is_yielded(backend, triple, buffers):
    compute = mock.Mock(side_effect=triple)
    results = tiling.pipeline(compute, itertools.repeat(*numbered(2)), buffers, backend=backend)
    next(results)
    assert compute.call_count == 1 + buffers
    results.close()


def test_the_source_may_reuse_its_array_and_use_any_layout(backend, triple, tensor):
    def refilled():
        cells = np.empty((3, 8), np.float32)
        for batch in numbered(4, 4, 4):
            cells.T[::2] = batch
            yield tensor(cells.T[::2])

    assert_tripled(list(tiling.pipeline(triple, refilled(), backend=backend)), numbered(4, 4, 4))


@pytest.mark.parametrize("fails", ["source", "compute", "batch"])
def test_results_before_a_failure_are_delivered(backend, triple, fails):
    def source():
        yield from numbered(2, 2, 2)
        if fails == "source":
            raise TypeError
        yield "text" if fails == "batch" else numbered(7)[0]

    def compute(x, y, stream):
        if x.shape[0] == 7:
            raise TypeError
        triple(x, y, stream)

    results = []
    with pytest.raises(TypeError):
        for result in tiling.pipeline(compute, source(), backend=backend):
            results.append(result)
    assert_tripled(results, numbered(2, 2, 2))


@pytest.mark.parametrize(
    "batches, options, error, message",
    [
        ([[1]], {"buffers": 0}, ValueError, "buffers=0"),
        (np.ones(3), {}, TypeError, "Batch 0 has shape"),
        ([[[1], [1, 2]]], {}, ValueError, "different shapes"),
        ([[1]], {"result_shape": (1, 2)}, TypeError, "lambda shape"),
        ([[1]], {"result_shape": lambda _: (-1,)}, ValueError, "result_shape"),
    ],
)
def test_bad_arguments_name_the_fix(batches, options, error, message):
    with pytest.raises(error, match=message):
        list(tiling.pipeline(print, batches, **options))


@pytest.mark.parametrize("m, k, n", [(1, 1, 1), (33, 70, 5), (16, 3, 17), (0, 2, 3), (9, 0, 3)])
def test_panels_give_the_product(backend, rng, m, k, n):
    a, b = rng.integers(-9, 9, (k, m), np.int8).T, rng.integers(-9, 9, (k, n)).astype(np.float32)
    out = np.full((m, n), np.nan, np.float32)
    with tiling.timeline(backend=backend) as t:
        assert matmul_in_panels(a, b, panel_rows=8, out=out, backend=backend) is out
    np.testing.assert_array_equal(out, a @ b)
    assert not t.faults


@pytest.mark.parametrize("m", [24, 203])
def test_panels_allocate_the_same_however_tall_the_matrix(backend, device, m):
    a, b = np.ones((m, 7), np.float32), np.ones((7, 5), np.float32)
    with mock.patch.object(device, "device_array", wraps=device.device_array) as allocate:
        assert (matmul_in_panels(a, b, 8, 3, backend=backend) == 7).all()
    assert sum(call.args[0] for call in allocate.call_args_list) == 3 * 8 * (7 + 5)
