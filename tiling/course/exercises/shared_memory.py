"""Lesson 4: races, barriers, and tiles in shared memory."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from tiling.course.attempts import Budget
from tiling.course.cases import Launch
from tiling.course.exercise import Exercise
from tiling.course.exercises.budgets import loads_per_warp
from tiling.course.exercises.given import cells, grid_for, launch_of, product_of, ragged
from tiling.course.marking import Credit
from tiling.family import Family
from tiling.problems import Output


def _one_total(rng: Generator) -> Iterator[Launch]:
    for plan, _ in Family(1).sample(rng):
        yield launch_of(plan, *cells(rng, 2, *plan.shape), Output(1, start=0))


def _total_per_block(rng: Generator) -> Iterator[Launch]:
    for plan, _ in Family(1, block=16, has_spare_blocks=False).sample(rng):
        yield launch_of(plan, cells(rng, *plan.shape), Output(plan.grid))


def _windows(rng: Generator) -> Iterator[Launch]:
    for whole in (1, 4):
        n = ragged(rng, 32, whole)
        yield Launch(whole + 1, 32, cells(rng, n + 7), Output(n))
    for plan, _ in Family(1, block=32).sample(rng):
        yield launch_of(plan, cells(rng, plan.shape[0] + 7), Output(plan.shape), budgeted=False)


def _product(rng: Generator) -> Iterator[Launch]:
    for rows, cols in ((1, 2), (3, 1)):  # the budget is for three passes
        m, k, n = ragged(rng, 8, rows), ragged(rng, 8, 2), ragged(rng, 8, cols)
        args = cells(rng, m, k), cells(rng, k, n), Output((m, n))
        yield Launch(grid_for((m, n), (8, 8)), (8, 8), *args)
    for member in Family(2, block=8).sample(rng):
        yield launch_of(member.plan, *product_of(rng, member), budgeted=False)


EXERCISES = [
    Exercise(
        "dot_product",
        title="Repair a sum",
        task="""Every thread adds its term to `out[0]`, which starts at 0. The emulator happens to
            get the right total. Run the check to see why a GPU would not, and mend it.""",
        stub="""
            @cuda.jit
            def dot_product(a, b, out):
                i = cuda.grid(1)
                if i < len(a):
                    out[0] += a[i] * b[i]
            """,
        hints=[
            "`+=` is a read, then a write. What if another thread writes in between?",
            "A barrier cannot help: it holds back only the threads of one block.",
            "`cuda.atomic.add(array, index, value)` reads and writes as one step.",
        ],
        solution="""
            @cuda.jit
            def dot_product(a, b, out):
                i = cuda.grid(1)
                if i < len(a):
                    cuda.atomic.add(out, 0, a[i] * b[i])
            """,
        explanation="No other thread can come between the read and the write of an **atomic** add.",
        cases=_one_total,
        reference=lambda a, b, out: [a @ b],
        credit=Credit(faults=2),
    ),
    Exercise(
        "sum_blocks",
        title="Repair the barriers",
        task="""Each block of 16 threads should add up its 16 cells of `a`, or as many as there are,
            into `out[blockIdx.x]`. It folds the upper half on to the lower until one cell is left.
            Mend it.""",
        stub="""
            @cuda.jit
            def sum_blocks(a, out):
                partial = cuda.shared.array(16, float32)
                i, t = cuda.grid(1), cuda.threadIdx.x
                if i >= len(a):
                    return
                partial[t] = a[i]
                half = 8
                while half > 0:
                    if t < half:
                        cuda.syncthreads()
                        partial[t] += partial[t + half]
                    half //= 2
                if t == 0:
                    out[cuda.blockIdx.x] = partial[0]
            """,
        hints=[
            "Which threads reach the barrier? All 16 must, each time round.",
            "In the last block, who fills the cells of `partial` that lie beyond the end of `a`?",
        ],
        solution="""
            @cuda.jit
            def sum_blocks(a, out):
                partial = cuda.shared.array(16, float32)
                i, t = cuda.grid(1), cuda.threadIdx.x
                partial[t] = a[i] if i < len(a) else float32(0)
                half = 8
                while half > 0:
                    cuda.syncthreads()  # the fold below reads cells that other threads wrote
                    if t < half:
                        partial[t] += partial[t + half]
                    half //= 2
                if t == 0:
                    out[cuda.blockIdx.x] = partial[0]
            """,
        explanation="Spare threads stay and stage a zero, and the barrier stands outside the `if`.",
        cases=_total_per_block,
        reference=lambda a, out: np.add.reduceat(a, range(0, len(a), 16)),
    ),
    Exercise(
        "sum_windows",
        title="A tile with a halo",
        task="""Make `out[i]` the sum of the 8 cells `a[i : i + 8]`. `a` is 7 cells longer than
            `out`, and a block has 32 threads. Eight loads a thread are too many. The 32 threads
            of a warp load together, so the budget allows each of them two.""",
        stub="""
            @cuda.jit
            def sum_windows(a, out):
                tile = cuda.shared.array(32 + 7, float32)
                i, t = cuda.grid(1), cuda.threadIdx.x
                # your code here
            """,
        hints=[
            "The block needs its own 32 cells of `a` and the 7 after them, called the **halo**.",
            "Let every thread stage `a[i]`, and the first 7 also `a[i + 32]`. Guard by `len(a)`.",
            "One barrier stands between staging and summing, outside every `if`.",
        ],
        solution="""
            @cuda.jit
            def sum_windows(a, out):
                tile = cuda.shared.array(32 + 7, float32)
                i, t = cuda.grid(1), cuda.threadIdx.x
                if i < len(a):
                    tile[t] = a[i]
                if t < 7 and i + 32 < len(a):
                    tile[t + 32] = a[i + 32]
                cuda.syncthreads()  # the sum below reads cells that other threads filled
                if i < len(out):
                    total = float32(0)
                    for k in range(8):
                        total += tile[t + k]
                    out[i] = total
            """,
        explanation="A thread with no cell of `out` may still have a cell of `a` to stage.",
        cases=_windows,
        reference=lambda a, out: np.convolve(a, np.ones(8), "valid"),
        budget=Budget("global loads per warp", 2, loads_per_warp),
    ),
    Exercise(
        "multiply_staged",
        title="Shared tiles, of any shape",
        task="""Write `c = a @ b` with tiles staged in shared memory. Blocks are 8 by 8, with a
            thread per cell. The three widths of the product may differ, and 8 need not divide them.
            The budget is for an `a` of 17 to 23 columns.""",
        stub="""
            @cuda.jit
            def multiply_staged(a, b, c):
                a_tile = cuda.shared.array((8, 8), float32)
                b_tile = cuda.shared.array((8, 8), float32)
                # your code here
            """,
        hints=[
            "Start from `matmul_shared`. Each `n` in it is one of three different widths.",
            "Guard each load by the shape of the array that it reads, and stage a zero beyond it.",
            "The passes run along `a.shape[1]`, and each needs two barriers.",
        ],
        solution="""
            @cuda.jit
            def multiply_staged(a, b, c):
                a_tile = cuda.shared.array((8, 8), float32)
                b_tile = cuda.shared.array((8, 8), float32)
                tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
                col, row = cuda.grid(2)
                n_rows, n_cols = c.shape
                depth = a.shape[1]

                total = zero = float32(0)
                for start in range(0, depth, 8):
                    a_col, b_row = start + tx, start + ty
                    a_tile[ty, tx] = a[row, a_col] if row < n_rows and a_col < depth else zero
                    b_tile[ty, tx] = b[b_row, col] if b_row < depth and col < n_cols else zero
                    cuda.syncthreads()  # the sum below reads cells that other threads filled
                    for k in range(8):
                        total += a_tile[ty, k] * b_tile[k, tx]
                    cuda.syncthreads()  # the next pass overwrites cells that others still need
                if row < n_rows and col < n_cols:
                    c[row, col] = total
            """,
        explanation="Three passes take two loads each, where a thread per cell takes about forty.",
        cases=_product,
        reference=lambda a, b, c: a @ b,
        budget=Budget("global loads per warp", 6, loads_per_warp),
    ),
]
