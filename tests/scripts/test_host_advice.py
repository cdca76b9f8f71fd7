"""Advice about a script's host code. Each case is a function, run under a watcher."""

import inspect
import math
import re
import timeit
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.cuda.kernels.reduction import Reduce

from tiling.device import emulated as cuda
from tiling.patching import patched
from tiling.scripts.checking import Watcher


def watched(script, *args):
    with Watcher(Path(__file__).parent).watching() as watcher:
        script(*args)
        cuda.synchronize()
    return watcher.conclude()


def marked(*functions):
    """The lines that end with `# here`."""
    sources = map(inspect.getsourcelines, functions)
    numbered = (each for lines, start in sources for each in enumerate(lines, start))
    return tuple(sorted(n for n, line in numbered if line.endswith("# here\n")))


def found(outcome):
    return [(each.kind, each.lines) for each in (*outcome.faults, *outcome.host_warnings)]


def fetch(cells):
    return cells.copy_to_host()  # here


def plain(cells):
    cells.copy_to_host()  # here


def on_a_stream_in_a_loop(cells):
    stream = cuda.stream()
    for _ in range(3):
        cells.copy_to_host(  # here
            stream=stream
        )


def of_a_slice(cells):
    cells[2:5].copy_to_host(None)  # here


def under_another_name(cells):
    get = cells.copy_to_host
    get() if cells.size else None  # here


def of_managed_memory(cells):
    cuda.managed_array(4).copy_to_host()  # here


@pytest.mark.parametrize(
    "script", [plain, on_a_stream_in_a_loop, of_a_slice, under_another_name, of_managed_memory]
)
def test_a_dropped_copy_is_a_warning_at_its_line(script):
    outcome = watched(script, cuda.to_device(np.ones(8)))
    assert found(outcome) == [("dropped-copy", marked(script))] and outcome.status == 0


def test_a_copy_that_a_function_returns_to_nobody_names_both_lines():
    def script(cells):
        fetch(cells)  # here

    outcome = watched(script, cuda.to_device(np.ones(8)))
    assert found(outcome) == [("dropped-copy", marked(fetch, script))]


def test_copies_that_are_kept_used_or_dropped_by_a_library_are_clean():
    def script(cells):
        host, kept = np.zeros(8), []
        cells.copy_to_host(host)
        cells.copy_to_host(ary=host, stream=cuda.stream())
        _ = cells.copy_to_host()
        cells.copy_to_host().sum()
        cells[0]
        np.copyto(host, cells)
        kept.append(cells.copy_to_host())
        kept.extend(map(type(cells).copy_to_host, [cells]))
        kept.extend(map(lambda each: each.copy_to_host(), [cells]))  # noqa: C417
        timeit.timeit(cells.copy_to_host, number=2)
        timeit.timeit(lambda: cells.copy_to_host(), number=2)
        fetch(cells)  # warms up
        assert (fetch(cells) == 1).all() and np.sum(kept) == 24

    assert found(watched(script, cuda.to_device(np.ones(8)))) == []


@cuda.jit
def bump(cells):
    cells[cuda.grid(1)] += 1


@pytest.mark.parametrize("calls_before", [0, 250])
@pytest.mark.parametrize("allocate", [np.empty, cuda.pinned_array])
def test_a_poll_after_a_pageable_copy_names_both_lines(allocate, calls_before):
    def script():
        stream, done, cells = cuda.stream(), cuda.event(), cuda.to_device(np.ones(8))
        for _ in range(calls_before):
            done.record(stream)
        bump[1, 8, stream](cells)
        cells.copy_to_host(allocate(8), stream)  # here
        done.record(stream)
        while not done.query():  # here
            pass

    assert found(watched(script)) == [("no-overlap", marked(script))] * (allocate is np.empty)


def reduced(function, *arrays):
    def script():
        host_api = {"jit": cuda.jit, "device_array": cuda.device_array}
        with patched(numba.cuda, **host_api):  # for now, where tiling.emulate() would be for good
            for array in arrays:
                Reduce(function)(cuda.to_device(array))

    return watched(script)


def subtract(a, b):
    """The finding points at the next line."""
    return a - b  # here


RANDOM = np.random.default_rng(0)
FLOATS = RANDOM.normal(size=140).astype(np.float32)
WILD = FLOATS * 10 ** RANDOM.uniform(-30, 30, 140).astype(np.float32)
WILD[:4] = np.nan, np.inf, -np.inf, 0
INTEGERS = RANDOM.integers(-(2**31), 2**31, 140).astype(np.int32)


def test_a_reduction_is_blamed_on_its_function_with_a_counterexample():
    outcome = reduced(subtract, np.arange(200, dtype=np.int32))
    (fault,) = outcome.faults
    assert (fault.kind, fault.pattern, outcome.status) == ("bad-reduction", "not-associative", 1)
    assert fault.witnesses[0].place.line == marked(subtract)[0]
    assert {each.place.file for each in fault.witnesses} == {__file__} and not outcome.reports
    claims = re.findall(r"(subtract\(.*?\)) is (-?\d+)", fault.explanation)
    assert len({value for _, value in claims}) == 2
    assert all(eval(call) == int(value) for call, value in claims)


@pytest.mark.parametrize(
    "function, data, pattern, is_fault",
    [
        (lambda a, b: (a + b) / 2, FLOATS, "not-associative", True),
        (lambda a, b: a + b * b, np.int32([0] * 97 + [1] * 3), "not-associative", True),
        (lambda a, b: b, INTEGERS, "not-commutative", True),
        (lambda a, b: a if abs(a) > abs(b) else b, np.int32([3, -3, 7]), "not-commutative", False),
    ],
)
def test_a_function_must_be_associative_and_commutative(function, data, pattern, is_fault):
    outcome = reduced(function, data)
    findings = (*outcome.faults, *outcome.host_warnings)
    assert [(each.pattern, each.is_fault) for each in findings] == [(pattern, is_fault)]


def logaddexp(a, b):
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@pytest.mark.parametrize(
    "function, arrays",
    [
        (lambda a, b: a + b, [FLOATS, WILD, FLOATS[:1], WILD[:3], INTEGERS]),
        (lambda a, b: a * b, [FLOATS, WILD, INTEGERS]),
        (lambda a, b: a if a > b else b, [WILD]),
        (lambda a, b: a ^ b, [INTEGERS]),
        (logaddexp, [FLOATS, 100 * FLOATS, WILD]),
        (lambda a, b: (a + b) % 1, [np.arange(10) / 10]),  # rounding decides between 0 and 0.999
    ],
)
def test_right_functions_are_clean(function, arrays):
    assert found(reduced(function, *arrays)) == []
