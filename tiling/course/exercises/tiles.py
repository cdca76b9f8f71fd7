"""Lesson 3: where a thread's tile starts and ends."""

import math
from collections.abc import Iterator

from numpy.random import Generator

from tiling.course.attempts import Budget
from tiling.course.cases import Choice, Launch
from tiling.course.exercise import Exercise
from tiling.course.exercises.budgets import spare_blocks
from tiling.course.exercises.given import (
    cells,
    grid_choice,
    launch_of,
    product_of,
)
from tiling.course.marking import Credit
from tiling.family import Family
from tiling.problems import Output


def _whole_tiles(rng: Generator) -> Iterator[Launch]:
    for plan, _ in Family(2, tile="any", is_ragged=False, has_spare_blocks=False).sample(rng):
        yield launch_of(plan, cells(rng, *plan.shape), Output(plan.shape), *plan.tile[::-1])


def _product(rng: Generator) -> Iterator[Launch]:
    for member in Family(2, tile="any").sample(rng):
        yield launch_of(member.plan, *product_of(rng, member), *member.plan.tile[::-1])


def _shapes(rng: Generator) -> Iterator[Choice]:
    for plan, _ in Family(2, tile="any").sample(rng):
        yield grid_choice(rng, plan, block=plan.block, tile=plan.tile)


def _flat(rng: Generator) -> Iterator[Launch]:
    for plan, _ in Family(2, tile="square").sample(rng):
        size, width = math.prod(plan.shape), plan.tile[0]
        args = cells(rng, size), Output(size), *plan.shape, width
        yield launch_of(plan, *args, drawn_as=plan.shape)


EXERCISES = [
    Exercise(
        "negate_tiles",
        title="`start_row` and `start_col`",
        task="""Each thread negates a tile of `tile_height` rows and `tile_width` columns. Say where
            it starts. Here the tiles fit the matrix exactly, with any number of blocks.""",
        stub="""
            @cuda.jit
            def negate_tiles(a, out, tile_height, tile_width):
                start_row = 0  # your code here
                start_col = 0  # and here
                for row in range(start_row, start_row + tile_height):
                    for col in range(start_col, start_col + tile_width):
                        out[row, col] = -a[row, col]
            """,
        hints=[
            "How many threads lie above this one, in the whole grid?",
            "Each of those takes `tile_height` rows. Mind the parentheses.",
        ],
        solution="""
            @cuda.jit
            def negate_tiles(a, out, tile_height, tile_width):
                start_row = (cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y) * tile_height
                start_col = (cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x) * tile_width
                for row in range(start_row, start_row + tile_height):
                    for col in range(start_col, start_col + tile_width):
                        out[row, col] = -a[row, col]
            """,
        explanation="Count the threads before this one, then scale by the cells that each takes.",
        cases=_whole_tiles,
        reference=lambda a, out, *tile: -a,
    ),
    Exercise(
        "multiply_tiles",
        title="Ragged edges",
        task="""Write `c = a @ b` with a tile of `tile_height` rows and `tile_width` columns per
            thread. Nothing need be square, and nothing need divide anything.""",
        stub="""
            @cuda.jit
            def multiply_tiles(a, b, c, tile_height, tile_width):
                pass  # your code here
            """,
        hints=[
            "Start as in the last exercise.",
            "A tile may start inside the matrix and end outside it, so a guard on its start fails.",
            "Clip with `min`, against `c.shape[0]` for rows and `c.shape[1]` for columns.",
        ],
        solution="""
            @cuda.jit
            def multiply_tiles(a, b, c, tile_height, tile_width):
                x, y = cuda.grid(2)
                start_row, start_col = y * tile_height, x * tile_width
                end_row = min(start_row + tile_height, c.shape[0])
                end_col = min(start_col + tile_width, c.shape[1])
                for row in range(start_row, end_row):
                    for col in range(start_col, end_col):
                        total = c.dtype.type(0)
                        for k in range(a.shape[1]):
                            total += a[row, k] * b[k, col]
                        c[row, col] = total
            """,
        explanation="`min` trims a tile on the edge, and empties one that lies beyond it.",
        cases=_product,
        reference=lambda a, b, c, *tile: a @ b,
    ),
    Exercise(
        "choose_tiled_grid",
        title="Choose a grid for tiles",
        task="""Return the smallest grid `(x, y)` that covers a matrix when each thread takes a
            tile. `block` and `tile` are both `(x, y)`.""",
        stub="""
            def choose_tiled_grid(n_rows, n_cols, block, tile):
                pass  # your code here
            """,
        hints=[
            "How many columns does one block span?",
            "Divide by that span and round up, once. Rounding down anywhere loses the last cells.",
        ],
        solution="""
            def choose_tiled_grid(n_rows, n_cols, block, tile):
                width, height = block[0] * tile[0], block[1] * tile[1]
                return (n_cols + width - 1) // width, (n_rows + height - 1) // height
            """,
        explanation="It is the same rounding as before, with a block's span in place of its width.",
        cases=_shapes,
        reference=lambda a, out, *tile: 2 * a,
        budget=Budget("spare blocks", 0, spare_blocks),
        credit=Credit(values=1, budget=1),
    ),
    Exercise(
        "halve_flat",
        title="Repair a flat kernel",
        task="""`a` and `out` are matrices stored flat, row after row. This kernel should halve
            each cell, and does so when the matrix is square and the tiles divide it. The launch is
            right, and so are `x` and `y`. Mend the two mistakes that concern `i`.""",
        stub="""
            @cuda.jit
            def halve_flat(a, out, n_rows, n_cols, tile_width):
                x, y = cuda.grid(2)
                for row in range(y * tile_width, (y + 1) * tile_width):
                    for col in range(x * tile_width, (x + 1) * tile_width):
                        i = row * n_rows + col
                        if i < n_rows * n_cols:
                            out[i] = a[i] / np.float32(2)
            """,
        hints=[
            "How many cells lie between the start of one row and the start of the next?",
            "A column beyond the edge can still give an `i` inside the array. Whose cell is that?",
            "Guard `row` and `col`, not `i`.",
        ],
        solution="""
            @cuda.jit
            def halve_flat(a, out, n_rows, n_cols, tile_width):
                x, y = cuda.grid(2)
                for row in range(y * tile_width, min((y + 1) * tile_width, n_rows)):
                    for col in range(x * tile_width, min((x + 1) * tile_width, n_cols)):
                        i = row * n_cols + col
                        out[i] = a[i] / np.float32(2)
            """,
        explanation="""A row is `n_cols` long. A guard on the flat index lets a tile spill into the
            next row, so each axis needs its own.""",
        cases=_flat,
        reference=lambda a, out, *sizes: a / 2,
    ),
]
