import time

import numpy as np
import pytest
from numba import cuda

import tiling
from tiling.feeding import BufferPool


@cuda.jit
def add_slowly(x, y, amount):
    i = cuda.grid(1)
    y[i] = x[i]
    for _ in range(amount):
        y[i] += 1


@pytest.fixture
def add(backend):
    def queue(x, y, amount, stream):
        tiling.launch(add_slowly, 1, 8, x, y, int(amount), stream=stream, backend=backend)

    return queue


@pytest.mark.parametrize("streams, pieces", [(1, 2), (2, 2), (2, 5), (4, 1), (2, 0)])
@pytest.mark.parametrize("on_default_stream", [False, True])
def test_pieces_run_between_the_fork_and_the_join(
    backend, device, add, rng, streams, pieces, on_default_stream
):
    caller = 0 if on_default_stream else device.stream()
    spreader = tiling.StreamSpreader(streams, backend=backend)
    x, *parts = (device.to_device(np.zeros(8)) for _ in range(1 + pieces))
    amounts = rng.choice([1, 1000, 100_000], pieces)

    def piece(part, amount):
        time.sleep(rng.choice([0, 0.002]))
        return lambda stream: add(x, part, amount, stream) or amount

    with tiling.timeline(backend=backend) as t:
        for _ in range(2):
            add(x, x, 50_000, caller)
            assert spreader.run(*map(piece, parts, amounts), stream=caller) == list(amounts)
            for part in parts:
                add(part, part, 1, caller)
    assert not t.faults
    assert not any(span.is_wait for span in t.spans)
    used = {span.stream for span in t.spans if span.lane == "kernels"}
    assert len(used) == 1 + min(streams, pieces)
    device.synchronize()
    assert [part.copy_to_host()[0] for part in parts] == list(100_001 + amounts)


def test_a_failing_piece_still_joins(backend, device, add):
    caller, x = device.stream(), device.to_device(np.zeros(8))
    with tiling.timeline(backend=backend) as t:
        with pytest.raises(ZeroDivisionError):
            spreader = tiling.StreamSpreader(backend=backend)
            spreader.run(lambda s: add(x, x, 1, s), lambda s: 1 / 0, stream=caller)
        add(x, x, 1, caller)
    assert not t.faults


@pytest.mark.parametrize("tells_the_pool, faults", [(True, set()), (False, {"stream-race"})])
def test_the_pool_must_be_told_of_a_second_stream(backend, device, add, tells_the_pool, faults):
    pool, first, second = BufferPool(backend=backend), device.stream(), device.stream()
    zeros, result = device.to_device(np.zeros(8)), device.device_array(8)
    with tiling.timeline(backend=backend) as t:
        scratch = pool.take(8, np.float64, first)
        add(zeros, scratch, 5, first)
        filled = device.event()
        filled.record(first)
        filled.wait(second)
        add(scratch, result, 1, second)
        pool.give_back(scratch, also_used_on=[second] if tells_the_pool else [])
        again = pool.take(8, np.float64, first)
        add(zeros, again, 70, first)
        device.synchronize()
    assert again is scratch
    assert {fault.kind for fault in t.faults} == faults
    if tells_the_pool:
        assert (result.copy_to_host() == 6).all()


def test_an_array_may_move_to_another_stream_through_the_pool(backend, device, add, rng):
    pool, streams = BufferPool(backend=backend), [device.stream() for _ in range(3)]
    zeros, amounts = device.to_device(np.zeros(8)), rng.choice([1, 1000, 100_000], 7)
    results = [device.device_array(8) for _ in amounts]
    with tiling.timeline(backend=backend) as t:
        for amount, result in zip(amounts, results, strict=True):
            stream = streams[rng.integers(3)]
            scratch = pool.take((8,), "f8", stream)
            add(zeros, scratch, amount, stream)
            add(scratch, result, 0, stream)
            pool.give_back(scratch)
        device.synchronize()
    assert not t.faults
    assert [result.copy_to_host()[0] for result in results] == list(amounts)


def test_the_pool_keeps_arrays_apart(backend):
    pool = BufferPool(backend=backend)
    one, two = pool.take(4), pool.take(4)
    assert one is not two
    pool.give_back(one)
    assert pool.take(5) is not one and pool.take(4, np.int32) is not one
    for wrong in (one, two[:2]):
        with pytest.raises(ValueError, match="not out of this pool"):
            pool.give_back(wrong)
