"""Lesson 13: atomics, and private bins."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from tiling.course.attempts import Budget
from tiling.course.cases import Launch
from tiling.course.exercise import Exercise
from tiling.course.exercises.budgets import atomics_per_block
from tiling.course.exercises.given import launch_of, ragged
from tiling.family import Family
from tiling.problems import Output


def _texts(rng: Generator) -> Iterator[Launch]:
    text = rng.permutation(np.arange(300) % 256).astype(np.uint8)  # every byte is there
    yield Launch(5, 64, text, Output(26, np.int32, start=0))
    for plan, _ in Family(1).sample(rng):
        text = rng.choice(np.arange(97, 123, dtype=np.uint8), plan.shape)
        text[1:-1:3] = ord(" ")
        yield launch_of(plan, text, Output(26, np.int32, start=0))


def _levels(rng: Generator) -> Iterator[Launch]:
    for blocks in (2, 3):
        levels = rng.integers(0, 160, ragged(rng, 64, 20 * blocks), np.int32)
        levels[:160] = rng.permutation(160)  # no bin is empty
        yield Launch(blocks, 64, levels, Output(160, np.int32, start=0))
    for plan, _ in Family(1, block=64, has_short_grids=True).sample(rng):
        levels = rng.integers(0, 160, plan.shape, np.int32)
        yield launch_of(plan, levels, Output(160, np.int32, start=0), budgeted=False)


EXERCISES = [
    Exercise(
        "count_letters",
        title="Values that have no bin",
        task="""`text` holds bytes, and there is a thread for each. Count the letters a to z, whose
            codes are 97 to 122, in the 26 `counts`, which start at 0. Pass over other bytes.""",
        stub="""
            @cuda.jit
            def count_letters(text, counts):
                pass  # your code here
            """,
        hints=[
            "There are two indices to guard: the thread's, and the bin's.",
            "A bin can be too low as well as too high.",
        ],
        solution="""
            @cuda.jit
            def count_letters(text, counts):
                i = cuda.grid(1)
                if i < len(text) and 97 <= text[i] <= 122:
                    cuda.atomic.add(counts, text[i] - 97, 1)
            """,
        explanation="An index that comes from the data needs a guard like any other.",
        cases=_texts,
        reference=lambda text, counts: np.bincount(text, minlength=128)[97:123],
    ),
    Exercise(
        "count_levels",
        title="More bins than threads",
        task="""Count each of the values 0 to 159 of `levels` in `counts`, which starts at 0. There
            are a few blocks of 64 threads, and may be many more values. Use private bins.""",
        stub="""
            @cuda.jit
            def count_levels(levels, counts):
                bins = cuda.shared.array(160, np.int32)
                # your code here
            """,
        hints=[
            "Clear the bins, count, and hand in, with a barrier between each two steps.",
            "64 threads share 160 bins, so clearing them and handing them in are loops too.",
        ],
        solution="""
            @cuda.jit
            def count_levels(levels, counts):
                bins = cuda.shared.array(160, np.int32)
                for level in range(cuda.threadIdx.x, 160, 64):
                    bins[level] = 0
                cuda.syncthreads()  # or a bin could be cleared after something was counted in it
                for i in range(cuda.grid(1), len(levels), cuda.gridsize(1)):
                    cuda.atomic.add(bins, levels[i], 1)
                cuda.syncthreads()  # or a bin could be handed in too early
                for level in range(cuda.threadIdx.x, 160, 64):
                    cuda.atomic.add(counts, level, bins[level])
            """,
        explanation="Each block updates each global bin once, however many values it has counted.",
        cases=_levels,
        reference=lambda levels, counts: np.bincount(levels, minlength=160),
        budget=Budget("global atomic requests per block", 6, atomics_per_block),
    ),
]
