"""Random kernels with tangled control flow give what plain Python gives, in gangs and singly."""

import itertools
import math
import os
import random

import numpy as np
import pytest
from numba import cuda

import tiling
from tiling.emulator import program
from tiling.errors import OutOfBoundsError
from tiling.limits import LaunchShape

SEEDS = range(int(os.environ.get("TILING_TEST_SEEDS", "16")))
VARIABLES = "pqru"  # u starts out the same in all threads
CELLS = 53


class Writer:
    """Writes a kernel whose threads share data only through barriers that all of them reach."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"i{n}" for n in itertools.count())
        self.has_barriers = seed % 2 == 0

    def term(self, counters, uniform):
        common = [
            "n",
            "by",
            "ty",
            str(self.random.randint(0, 9)),
            *(c for c in counters if c[0] == "i"),
        ]
        return self.random.choice(
            common if uniform else [*common, *VARIABLES, *counters, "tx", "tx"]
        )

    def value(self, counters, uniform=False):
        a, b, c = (self.term(counters, uniform) for _ in range(3))
        return self.random.choice(
            [
                f"({a} * 3 + {b} + 1) % 41",
                f"data[({a} + {b}) % {CELLS}]",
                f"data[{a} % 7 + {b} % 40]",
                f"data[-1 - {a} % 9]",
                f"{a} // ({b} % 5 + 1)",
                f"min({a}, {b}) ^ {c}",
                f"({a} if {b} > {c} else {c})",
                f"int(data[{a} % 50] * 0.5 + {b}) % 64",
            ]
        )

    def condition(self, counters):
        value = self.value(counters, uniform=self.random.random() < 0.4)
        return f"({value}) % {self.random.randint(2, 4)} {self.random.choice(['==', '!='])} 0"

    def statements(self, depth, counters, may_jump, together):
        for _ in range(self.random.randint(1, 3)):
            yield from self.statement(depth, counters, may_jump, together)

    def nested(self, *arguments):
        return (f"    {line}" for line in self.statements(*arguments))

    def statement(self, depth, counters, may_jump, together):
        kinds = ["assign", "assign", "uniform", "store"]
        kinds += ["if", "if", "for", "while", "leave"] * (depth > 0)
        kinds += ["exchange", "rounds"] * (together and self.has_barriers)
        kind, variable = self.random.choice(kinds), self.random.choice(VARIABLES[:3])
        if kind == "assign":
            yield f"{variable} = {self.value(counters)}"
        elif kind == "uniform":
            yield f"u = (u + {self.value(counters, uniform=True)}) % 31"
        elif kind == "store":
            yield f"out[{self.random.randint(4, 5)}, me] += {self.value(counters)}"
        elif kind == "if":
            yield f"if {self.condition(counters)}:"
            yield from self.nested(depth - 1, counters, may_jump, False)
            if self.random.random() < 0.5:
                yield "else:"
                yield from self.nested(depth - 1, counters, may_jump, False)
        elif kind == "leave":
            jumps = ["break", "continue"] * may_jump + ["return"] * (not self.has_barriers)
            yield f"if {self.condition(counters)}:"
            yield f"    {self.random.choice(jumps or ['pass'])}"
        elif kind == "exchange":
            yield f"box[ty, tx] = {variable}"
            yield "cuda.syncthreads()"
            yield f"{variable} = box[ty, (tx + {self.term(counters, False)}) % width]"
            yield "cuda.syncthreads()"
        else:
            yield from self.loop(kind, max(depth - 1, 0), counters)

    def loop(self, kind, depth, counters):
        uniform = kind == "rounds" or self.random.random() < 0.5
        counter, end = next(self.names), f"({self.value(counters, uniform)}) % 4"
        if kind == "rounds":
            yield f"for {counter} in range(n % 3 + 1):"
        elif kind == "for":
            yield f"for {counter} in range({end}):"
        else:
            yield from (f"{counter} = 0", f"while {counter} < {end}:", f"    {counter} += 1")
        yield from self.nested(depth, [*counters, counter], kind != "rounds", kind == "rounds")
        if kind == "while":
            yield f"q = (q + {counter}) % 41"

    def source(self):
        lines = [
            "box = cuda.shared.array((2, 40), np.int64)",
            "tx, ty, by = cuda.threadIdx.x + 0, cuda.threadIdx.y + 0, cuda.blockIdx.y + 0",
            "width = cuda.blockDim.x",
            "me = (by * 2 + ty) * width + tx",
            f"p, q, r, u = tx, data[me % {CELLS}], 1, n",
            *(line for _ in range(3) for line in self.statements(3, [], False, True)),
            "out[0, me], out[1, me], out[2, me], out[3, me] = p, q, r, u",
        ]
        return "def kernel(data, out, n):\n" + "\n".join(f"    {line}" for line in lines)


def define(source, **names):
    namespace = {"np": np, **names}
    exec(source, namespace)
    return namespace["kernel"]


def in_python(source, width, data, out, n):
    """Each thread is a generator that yields at barriers."""
    for old, new in {
        "cuda.syncthreads()": "yield",
        "cuda.shared.array((2, 40), np.int64)": "shared; yield",
        "cuda.threadIdx.x": "x",
        "cuda.threadIdx.y": "y",
        "cuda.blockIdx.y": "block",
        "cuda.blockDim.x": str(width),
        "(data, out, n)": "(data, out, n, x, y, block, shared)",
    }.items():
        source = source.replace(old, new)
    kernel = define(source)
    for block in range(2):
        shared = np.zeros((2, 40), np.int64)
        threads = [kernel(data, out, n, x, y, block, shared) for y in (0, 1) for x in range(width)]
        for _ in itertools.zip_longest(*threads):
            pass


def lanes(kernel, block, *args):
    return program.program_for(kernel, args).step_for(LaunchShape.of(1, block)).lanes


@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernels_agree_with_python(seed, monkeypatch):
    monkeypatch.setattr(program.machine, "gang_width", lambda: 8 if seed % 3 else 16)
    source = Writer(seed).source()
    kernel = cuda.jit(define(source, cuda=cuda))
    for n, width in enumerate([37, 16, 5, 3]):  # the last is too narrow for gangs
        data = np.random.default_rng([seed, n]).integers(0, 60, CELLS)
        out, wanted = np.zeros((2, 6, 4 * width), np.int64)
        tiling.launch(kernel, (1, 2), (width, 2), data, out, n, backend="emulator")
        in_python(source, width, data, wanted, n)
        np.testing.assert_array_equal(out, wanted, source)
    assert lanes(kernel, 3, data, out, n) == 1
    assert lanes(kernel, 16, data, out, n) > 1 or "syncthreads" in source


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int32, np.float32, np.float64])
def test_gangs_and_single_threads_compute_the_same_bits(dtype):
    @cuda.jit
    def kernel(cells, copies, out):
        i = cuda.grid(1)
        if i < len(cells) and i % 5:
            x = copies[i] = cells[i]
            y = np.float32(cells[len(cells) - 1 - i]) + np.float32(0.25)
            out[i, 0], out[i, 1] = math.sin(y) + math.sqrt(abs(y)), math.floor(y) * x
            out[i, 2], out[i, 3] = max(y, np.float32(x)) ** 2, np.int32(y * 1e9) % 7
            out[i, 4], out[i, 5] = cuda.popc(i) + cuda.clz(i), y % 3 + round(y) + (x > 0)

    cells = np.random.default_rng(0).uniform(0, 9, 45).astype(dtype)
    results = []
    for block in (1, 20):
        copies, out = np.zeros_like(cells), np.zeros((45, 6))
        tiling.launch(kernel, 45, block, cells, copies, out, backend="emulator")
        np.testing.assert_array_equal(copies, np.where(np.arange(45) % 5, cells, 0))
        results.append(out)
    np.testing.assert_array_equal(*results)
    assert lanes(kernel, 20, cells, copies, out) > 1


@pytest.mark.parametrize("name", ["naive", "tile", "strided", "shared"])
def test_the_ladder_runs_in_gangs(name):
    c = np.zeros((5, 5), np.float32)
    setup = tiling.KERNELS[name].configure(c.shape, c.dtype)
    assert lanes(setup.kernel, setup.block, *setup.args(c, c, c)) > 1


def test_a_gang_blames_its_first_stray_lane_and_writes_nothing_outside():
    @cuda.jit
    def kernel(cells):
        for k in range(cuda.threadIdx.x % 3 + 1):
            cells[cuda.threadIdx.x + 4 * k] = 1

    memory = np.zeros(64, np.int32)
    assert lanes(kernel, 8, memory) > 1
    with pytest.raises(OutOfBoundsError) as caught:
        tiling.launch(kernel, 1, 8, memory[:12], backend="emulator")
    assert (caught.value.thread, caught.value.index) == ((5, 0, 0), (13,))
    assert not memory[12:].any()


def test_idle_lanes_neither_divide_by_zero_nor_load():
    @cuda.jit
    def kernel(divisors, indices, out):
        i = cuda.grid(1)
        if divisors[i] != 0:
            out[i] = 100 // divisors[i] + divisors[indices[i]]

    divisors = np.arange(20) % 3
    indices = np.where(divisors == 0, 2**50, 1)
    out = np.zeros(20, np.int64)
    tiling.launch(kernel, 1, 20, divisors, indices, out, backend="emulator")
    np.testing.assert_array_equal(out, np.choose(divisors, [0, 101, 51]))
