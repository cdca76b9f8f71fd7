import itertools
import os
import random
import subprocess
import sys
import threading
import time

import psutil
import pytest

import tiling
from tiling.errors import WorkerError


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    children = set(psutil.Process().children())
    yield
    assert [t.name for t in threading.enumerate() if t.name.startswith("prefetch")] == []
    assert set(psutil.Process().children()) <= children


def until_error(iterator, error):
    seen = []
    with pytest.raises(error) as caught:
        for value in iterator:
            seen.append(value)
    return seen, caught.value


@pytest.mark.parametrize("workers", [0, 1, 3, 40])
@pytest.mark.parametrize("count", [0, 1, 23])
def test_order_survives_random_delays(workers, count):
    delays = random.Random(workers).choices([0, 0.001, 0.004], k=count)

    def load(i):
        time.sleep(delays[i])
        return None if i == 2 else i * i

    expected = [None if i == 2 else i * i for i in range(count)]
    assert list(tiling.prefetch(load, range(count), workers)) == expected


def test_workers_load_at_the_same_time():
    everyone = threading.Barrier(5, timeout=20)
    assert sorted(tiling.prefetch(lambda _: everyone.wait(), range(5), workers=5)) == [*range(5)]


def test_no_workers_means_inline_and_on_demand():
    calls = []
    loads = tiling.prefetch(lambda i: calls.append((i, threading.get_ident())), range(9), workers=0)
    next(loads)
    assert calls == [(0, threading.get_ident())]


@pytest.mark.parametrize("ahead, bound", [(None, 6), (1, 1), (9, 9)])
def test_look_ahead_is_bounded(ahead, bound):
    endless = itertools.count()
    with tiling.prefetch(abs, endless, workers=3, ahead=ahead) as loads:
        assert list(itertools.islice(loads, 4)) == [0, 1, 2, 3]
    assert next(endless) == 4 + bound


@pytest.mark.parametrize("workers", [0, 3])
def test_an_exception_waits_for_its_turn(workers):
    def load(i):
        time.sleep(0.02 * (i == 3))
        return 12 // (4 - i)

    loads = tiling.prefetch(load, range(9), workers)
    assert until_error(loads, ZeroDivisionError)[0] == [3, 4, 6, 12]


def test_a_failure_of_the_items_waits_for_its_turn():
    items = (12 // (3 - i) for i in range(9))
    assert until_error(tiling.prefetch(abs, items, 4), ZeroDivisionError)[0] == [4, 6, 12]


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_in_load_is_not_the_end_of_the_data(workers):
    assert until_error(tiling.prefetch(next, [iter("a"), iter("")], workers), RuntimeError)[0] == [
        "a"
    ]


def test_a_thread_that_exits_is_an_error():
    loads = tiling.prefetch(lambda i: sys.exit(0) if i == 2 else i, range(9))
    assert until_error(loads, WorkerError)[0] == [0, 1]


def test_breaking_out_stops_the_workers():
    begun = []
    for _ in tiling.prefetch(lambda i: begun.append(i) or time.sleep(0.01), range(99), ahead=50):
        break
    assert len(begun) < 50


def test_a_dead_process_is_an_error_at_its_item():
    def load(i):
        print("this must not get into the reply")
        time.sleep(0.2 * (i == 2))
        return os._exit(7) if i == 3 else (i, os.getpid())

    seen, error = until_error(tiling.prefetch(load, range(9), processes=True), WorkerError)
    assert [i for i, _ in seen] == [0, 1, 2]
    assert os.getpid() not in {pid for _, pid in seen}
    assert "item 3" in str(error) and "status 7" in str(error)


def test_closing_kills_a_process_that_would_never_finish():
    with tiling.prefetch(time.sleep, [0, 1e6, 1e6], workers=1, processes=True) as loads:
        assert next(loads) is None


@pytest.mark.parametrize("is_awkward, arrives_as", [(False, KeyError), (True, WorkerError)])
def test_an_exception_comes_back_from_a_process_with_its_traceback(is_awkward, arrives_as):
    class Awkward(Exception):  # cannot be unpickled
        def __init__(self, one, two):
            super().__init__(one + two)

    def failing_load(i):
        raise Awkward(1, 2) if is_awkward else KeyError(i)

    _, error = until_error(tiling.prefetch(failing_load, [5], 1, processes=True), arrives_as)
    assert "failing_load" in str(error.__cause__)


def test_the_record_follows_each_item():
    loads = tiling.prefetch(time.sleep, [0.001] * 7, workers=2, record=True)
    list(loads)
    assert [load.position for load in loads.loads] == list(range(7))
    for load in loads.loads:
        assert load.worker in (0, 1)
        assert 0 <= load.start_ms < load.end_ms <= load.delivered_ms >= load.asked_ms


@pytest.mark.parametrize(
    "args, options, error, message",
    [
        ((3, [1]), {}, TypeError, "load must be a function"),
        ((abs, 5), {}, TypeError, "range"),
        ((abs, [1], -1), {}, ValueError, "workers=-1"),
        ((abs, [1], 1.5), {}, TypeError, "workers=1.5"),
        ((abs, [1]), {"ahead": 0}, ValueError, "ahead=0"),
        ((threading.Lock().acquire, [1]), {"processes": True}, TypeError, "processes=False"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(args, options, error, message):
    with pytest.raises(error, match=message):
        tiling.prefetch(*args, **options)


def test_it_is_light_and_lets_python_exit_half_way():
    script = (
        "import sys, tiling; loads = tiling.prefetch(abs, range(10**9)); next(loads); "
        "sys.exit('numpy' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, b"")
