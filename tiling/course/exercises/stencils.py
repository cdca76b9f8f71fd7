"""Lesson 11: halos, constant memory and a third axis."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from tiling.course.attempts import Budget
from tiling.course.cases import Launch
from tiling.course.exercise import Exercise
from tiling.course.exercises.budgets import loads_per_warp
from tiling.course.exercises.given import cells, grid_for, launch_of, ragged
from tiling.family import Family
from tiling.problems import Output


def _images(rng: Generator) -> Iterator[Launch]:
    for rows, cols in ((1, 2), (3, 1)):
        shape = ragged(rng, 8, rows), ragged(rng, 8, cols)
        yield Launch(grid_for(shape, (8, 8)), (8, 8), cells(rng, *shape), Output(shape))
    for plan, _ in Family(2, block=8).sample(rng):
        yield launch_of(plan, cells(rng, *plan.shape), Output(plan.shape), budgeted=False)


def _embossed(image: np.ndarray, out: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3))
    return np.asarray((windows * [[-2, -1, 0], [-3, 9, 1], [0, 4, 2]]).sum(axis=(2, 3)))


def _volumes(rng: Generator) -> Iterator[Launch]:
    for plan, _ in Family(3).sample(rng):
        yield launch_of(plan, cells(rng, *np.add(plan.shape, 2)), Output(plan.shape))


def _neighbours(heat: np.ndarray, out: np.ndarray) -> np.ndarray:
    moved = [np.roll(heat, step, axis) for axis in range(3) for step in (-1, 1)]
    return np.asarray(np.sum(moved, axis=0)[1:-1, 1:-1, 1:-1])


EXERCISES = [
    Exercise(
        "emboss",
        title="A halo at the edge",
        task="""Make `out[row, col]` the sum of `EMBOSS[i, j] * image[row + i - 1, col + j - 1]`.
            The output is as large as the image, and pixels beyond the edge count as 0. Blocks are
            8 by 8. Keep the mask in constant memory, and the pixels in a shared tile.""",
        stub="""
            EMBOSS = np.float32([[-2, -1, 0], [-3, 9, 1], [0, 4, 2]])


            @cuda.jit
            def emboss(image, out):
                tile = cuda.shared.array((10, 10), float32)
                # your code here
            """,
        hints=[
            "The halo now lies on all four sides: the tile starts a row above the block's first.",
            "A pixel can be missing on any side. Test both ends of each axis, and stage a zero.",
        ],
        solution="""
            EMBOSS = np.float32([[-2, -1, 0], [-3, 9, 1], [0, 4, 2]])


            @cuda.jit
            def emboss(image, out):
                mask, tile = cuda.const.array_like(EMBOSS), cuda.shared.array((10, 10), float32)
                tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
                top, left = 8 * cuda.blockIdx.y - 1, 8 * cuda.blockIdx.x - 1
                for y in range(ty, 10, 8):
                    for x in range(tx, 10, 8):
                        inside = 0 <= top + y < image.shape[0] and 0 <= left + x < image.shape[1]
                        tile[y, x] = image[top + y, left + x] if inside else float32(0)
                cuda.syncthreads()  # the sum below reads cells that other threads filled
                col, row = cuda.grid(2)
                if row < out.shape[0] and col < out.shape[1]:
                    total = float32(0)
                    for i in range(3):
                        for j in range(3):
                            total += mask[i, j] * tile[ty + i, tx + j]
                    out[row, col] = total
            """,
        explanation="The edge is handled once, while staging, so the sum needs no tests at all.",
        cases=_images,
        reference=_embossed,
        budget=Budget("global loads per warp", 5, loads_per_warp),
    ),
    Exercise(
        "sum_neighbours",
        title="Three axes",
        task="""`heat` is a volume, and `out` is its inside: two cells shorter on each axis. Make
            `out[z, y, x]` the sum of the six cells that share a face with
            `heat[z + 1, y + 1, x + 1]`. The grid has a thread for each cell of `out`, and may
            have some to spare.""",
        stub="""
            @cuda.jit
            def sum_neighbours(heat, out):
                pass  # your code here
            """,
        hints=[
            "`cuda.grid(3)` gives x first, but x is the last index.",
            "Move one of the three indices by -1 or +1, and leave the others.",
        ],
        solution="""
            @cuda.jit
            def sum_neighbours(heat, out):
                x, y, z = cuda.grid(3)
                if z < out.shape[0] and y < out.shape[1] and x < out.shape[2]:
                    i, j, k = z + 1, y + 1, x + 1
                    total = float32(0)
                    for step in (-1, 1):
                        total += heat[i + step, j, k] + heat[i, j + step, k] + heat[i, j, k + step]
                    out[z, y, x] = total
            """,
        explanation="The grid's x runs along the last axis, where neighbours lie side by side.",
        cases=_volumes,
        reference=_neighbours,
    ),
]
