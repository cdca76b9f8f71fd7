"""Lesson 2: two axes, choosing a grid, and a grid smaller than its data."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from tiling.course.attempts import Budget
from tiling.course.cases import Choice, Launch
from tiling.course.exercise import Exercise
from tiling.course.exercises.budgets import spare_blocks
from tiling.course.exercises.given import (
    cells,
    grid_choice,
    launch_of,
)
from tiling.course.marking import Credit
from tiling.family import Family
from tiling.problems import Output


def _column_and_row(rng: Generator) -> Iterator[Launch]:
    for plan, _ in Family(2).sample(rng):
        yield launch_of(plan, *(cells(rng, n) for n in plan.shape), Output(plan.shape))


def _matrix(rng: Generator) -> Iterator[Launch]:
    for plan, _ in Family(2).sample(rng):
        yield launch_of(plan, cells(rng, *plan.shape), Output(plan.shape))


def _shapes(rng: Generator) -> Iterator[Choice]:
    for plan, _ in Family(2).sample(rng):
        yield grid_choice(rng, plan, block=plan.block)


def _few_threads(rng: Generator) -> Iterator[Launch]:
    members = Family(1, has_short_grids=True).sample(rng)
    for plan, _ in sorted(members, key=lambda each: not each.plan.uncovered_cells):
        yield launch_of(plan, cells(rng, *plan.shape), Output(plan.shape))


EXERCISES = [
    Exercise(
        "subtract_pairs",
        title="Two axes",
        task="""Fill a table of differences: `out[row, col]` is `a[row] - b[col]`. Use a thread per
            cell. The table and the blocks need not be square. The check's launch is right: if its
            report offers you another grid, mend the kernel instead.""",
        stub="""
            @cuda.jit
            def subtract_pairs(a, b, out):
                pass  # your code here
            """,
        hints=[
            "`cuda.grid(2)` gives `(x, y)`. Which of them is the column?",
            "A thread may be beyond the last row, the last column, or both. Guard each axis.",
        ],
        solution="""
            @cuda.jit
            def subtract_pairs(a, b, out):
                col, row = cuda.grid(2)
                if row < out.shape[0] and col < out.shape[1]:
                    out[row, col] = a[row] - b[col]
            """,
        explanation="`x` comes first and is the column. A thread writes only if both indices fit.",
        cases=_column_and_row,
        reference=lambda a, b, out: np.subtract.outer(a, b),
    ),
    Exercise(
        "choose_grid",
        title="Choose a grid",
        task="""Return the smallest grid `(x, y)` that gives each cell of a matrix a thread. `block`
            is `(x, y)` too. This is plain Python: do the arithmetic yourself.""",
        stub="""
            def choose_grid(n_rows, n_cols, block):
                pass  # your code here
            """,
        hints=[
            "The grid's `x` depends on `n_cols` and `block[0]`.",
            "`n // width` may be a block short, and `n // width + 1` may be one too many.",
            "Add `width - 1` before you divide.",
        ],
        solution="""
            def choose_grid(n_rows, n_cols, block):
                width, height = block
                return (n_cols + width - 1) // width, (n_rows + height - 1) // height
            """,
        explanation="Adding `width - 1` tips any remainder over, but leaves an exact fit alone.",
        cases=_shapes,
        reference=lambda a, out, *tile: 2 * a,
        budget=Budget("spare blocks", 0, spare_blocks),
        credit=Credit(values=1, budget=1),
    ),
    Exercise(
        "mirror",
        title="Repair a mirror",
        task="""This kernel should reverse each row of `a`, as `a[:, ::-1]` does. It has three
            mistakes. Run the check first, and let the report lead you to them.""",
        stub="""
            @cuda.jit
            def mirror(a, out):
                row, col = cuda.grid(2)
                n_rows, n_cols = out.shape
                if row <= n_rows and col < n_cols:
                    out[row, col] = a[row, n_cols - col]
            """,
        hints=[
            "Does the launch lie over the matrix, or on its side?",
            "Which is the last row that exists, and which is the last that the guard lets in?",
            "Column 0 should get the last column. What is that column's index?",
        ],
        solution="""
            @cuda.jit
            def mirror(a, out):
                col, row = cuda.grid(2)
                n_rows, n_cols = out.shape
                if row < n_rows and col < n_cols:
                    out[row, col] = a[row, n_cols - 1 - col]
            """,
        explanation="The axes were swapped, and both `<=` and `n_cols - col` went one too far.",
        cases=_matrix,
        reference=lambda a, out: a[:, ::-1],
    ),
    Exercise(
        "square_all",
        title="More cells than threads",
        task="""Make `out[i]` the square of `a[i]`. This time the grid may be far too small, so a
            thread must take several cells, in a **grid-stride loop**. Every cell must still have
            exactly one owner.""",
        stub="""
            @cuda.jit
            def square_all(a, out):
                pass  # your code here
            """,
        hints=[
            "Let each thread do its own cell, then jump past those of all the other threads.",
            "The grid has `cuda.gridDim.x * cuda.blockDim.x` threads, or `cuda.gridsize(1)`.",
        ],
        solution="""
            @cuda.jit
            def square_all(a, out):
                for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
                    out[i] = a[i] * a[i]
            """,
        explanation="This **grid-stride loop** fits any grid. The end of the range is the guard.",
        cases=_few_threads,
        reference=lambda a, out: a * a,
    ),
]
