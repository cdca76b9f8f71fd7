"""A poll that a blocking copy has made idle follows from the order of the calls."""

import inspect
import threading

import numpy as np
import pytest

import tiling
from tiling.device import emulated as cuda


@cuda.jit
def bump(cells):
    cells[cuda.grid(1)] += 1


def recorded(steps):
    """Run the named steps on one stream. Gives the obstacles that name a poll."""
    stream, done, cells = cuda.stream(), cuda.event(), cuda.to_device(np.ones(8))
    pinned, gate = cuda.pinned_array(8), threading.Event()

    def poll():
        while not done.query():
            pass

    actions = {
        "launch": lambda: bump[1, 8, stream](cells),
        "numpy-launch": lambda: bump[1, 8](np.ones(8)),
        "pageable": lambda: cells.copy_to_host(np.empty(8), stream),
        "pinned": lambda: cells.copy_to_host(pinned, stream),
        "streamless": lambda: cells.copy_to_host(pinned),
        "elsewhere": lambda: cuda.device_array(8).copy_to_host(stream=cuda.stream()),
        "record": lambda: done.record(stream),
        "poll": poll,
        "ask": done.query,
        "wait": stream.synchronize,
        "hold": lambda: cuda.jobs.submit(cuda.jobs.Job(stream=stream.handle, work=gate.wait)),
        "release": gate.set,
        "settle": cuda.jobs.settle,
    }
    with tiling.timeline(backend="emulator") as t:
        for step in steps.split():
            actions[step]()
    cuda.synchronize()
    return [each.kind for each in t.obstacles if each.poll]


@pytest.mark.parametrize(
    "steps, kinds",
    [
        ("launch pageable record poll", ["pageable-memory"]),
        ("launch record pageable poll", ["pageable-memory"]),
        ("launch streamless record poll", ["default-stream"]),
        ("launch pinned record poll", []),
        ("launch pinned record settle poll", []),
        ("pageable launch record poll", []),
        ("launch record elsewhere poll", []),
        ("launch pageable record wait poll", []),
        ("launch record poll pageable poll", []),
        ("record pageable poll", []),
        ("numpy-launch record poll", []),
        # An earlier poll counts the same whether it was true or false.
        ("launch record settle ask pageable poll", []),
        ("launch hold record ask release pageable poll", []),
    ],
)
def test_a_copy_is_blamed_only_if_it_alone_left_nothing_to_wait_for(steps, kinds):
    assert recorded(steps) == kinds


@pytest.mark.parametrize("allocate", [np.empty, cuda.pinned_array])
def test_the_poll_is_never_an_early_wait(allocate):
    work = [(cuda.stream(), cuda.to_device(np.ones(8)), allocate(8)) for _ in range(2)]
    done, line = cuda.event(), inspect.currentframe().f_lineno
    with tiling.timeline(backend="emulator") as t:
        for stream, cells, host in work:
            bump[1, 8, stream](cells)
            cells.copy_to_host(host, stream)
            done.record(stream)
            while not done.query():
                pass
    obstacles = [(each.kind, each.place.line, each.poll.line) for each in t.obstacles]
    assert obstacles == [("pageable-memory", line + 4, line + 6)] * (allocate is np.empty)
