"""Lesson 9: fewer bytes over the link, and a double-buffered loop."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from numpy.random import Generator

from tiling.course.attempts import Budget
from tiling.course.cases import Launch
from tiling.course.exercise import Exercise
from tiling.course.exercises.budgets import share_of_serial_time
from tiling.course.exercises.given import Launcher, cells, launch_of, score
from tiling.course.host_cases import HostCall
from tiling.course.marking import Credit
from tiling.device import emulated as cuda
from tiling.family import Family
from tiling.problems import Output


def _images(rng: Generator) -> Iterator[Launch]:
    corners = cycle([(3, 1), (2, 5), (0, 4), (6, 0)])
    for (plan, _), (top, left) in zip(Family(2).sample(rng), corners, strict=False):
        n_rows, n_cols = plan.shape
        image = rng.integers(0, 256, (top + n_rows + left % 2, left + n_cols + top), np.uint8)
        yield launch_of(plan, image, top, left, Output(plan.shape))


def _decoded(image: np.ndarray, top: int, left: int, out: np.ndarray) -> np.ndarray:
    return image[top : top + out.shape[0], left : left + out.shape[1]][:, ::-1] / 255


def _batches(rng: Generator, count: int) -> HostCall:
    batches, gain = cells(rng, count, 61, 4096), rng.uniform(1.1, 1.9)

    def prepare() -> tuple[Any, ...]:
        buffers = [cuda.pinned_array_like(batches[0]) for _ in range(2)]

        def load(number: int, buffer: np.ndarray) -> None:
            if not any(buffer is each for each in buffers):
                raise ValueError("load can fill only buffers[0] and buffers[1].")
            buffer[...] = batches[number]

        return load, Launcher(score, gain), list(buffers), count

    return HostCall(f"{count} batches", (batches, gain), prepare)


EXERCISES = [
    Exercise(
        "crop_and_flip",
        title="Send bytes, and decode them there",
        task="""`image` arrives as uint8, a quarter of the size of float32. Cut out a piece of
            `out`'s shape whose corner is at row `top` and column `left`, mirror it left to right,
            and divide by 255. The grid covers `out`.""",
        stub="""
            @cuda.jit
            def crop_and_flip(image, top, left, out):
                pass  # your code here
            """,
        hints=[
            "Start from a cell of `out`, and ask which pixel belongs there.",
            "Mirror the piece, not the whole image: column 0 gets the last column of the piece.",
        ],
        solution="""
            @cuda.jit
            def crop_and_flip(image, top, left, out):
                col, row = cuda.grid(2)
                n_rows, n_cols = out.shape
                if row < n_rows and col < n_cols:
                    pixel = image[top + row, left + n_cols - 1 - col]
                    out[row, col] = np.float32(pixel) / np.float32(255)
            """,
        explanation="Cropping and flipping are only index arithmetic, so they need no extra pass.",
        cases=_images,
        reference=_decoded,
    ),
    Exercise(
        "score_batches",
        title="A double-buffered loop",
        task="""`load(n, buffer)` puts batch `n` into one of two pinned `buffers`, and `score`
            launches a kernel. This loop is right, but does one thing at a time. Use both buffers,
            so that one batch is copied while another is scored.""",
        stub="""
            def score_batches(load, score, buffers, count):
                results = cuda.pinned_array((count, len(buffers[0])), np.float32)
                stream = cuda.stream()
                batch = cuda.device_array_like(buffers[0])
                scores = cuda.device_array_like(results[0])
                for n in range(count):
                    load(n, buffers[0])
                    batch.copy_to_device(buffers[0], stream=stream)
                    score(batch, scores, stream=stream)
                    scores.copy_to_host(results[n], stream=stream)
                    stream.synchronize()
                return results
            """,
        hints=[
            "Give each buffer its own stream and its own device arrays. Batch `n` uses `n % 2`.",
            "Wait as late as you can: just before `load` overwrites a buffer, and for it alone.",
            "When the loop ends, two batches are still on their way.",
        ],
        solution="""
            def score_batches(load, score, buffers, count):
                results = cuda.pinned_array((count, len(buffers[0])), np.float32)
                streams = [cuda.stream() for _ in buffers]
                batches = [cuda.device_array_like(buffer) for buffer in buffers]
                scores = [cuda.device_array_like(results[0]) for _ in buffers]
                for n in range(count):
                    turn = n % 2
                    stream = streams[turn]
                    stream.synchronize()  # batch n - 2 may still be leaving this buffer
                    load(n, buffers[turn])
                    batches[turn].copy_to_device(buffers[turn], stream=stream)
                    score(batches[turn], scores[turn], stream=stream)
                    scores[turn].copy_to_host(results[n], stream=stream)
                cuda.synchronize()
                return results
            """,
        explanation="While the host waits for one stream, the other keeps the GPU busy.",
        cases=lambda rng: [_batches(rng, 6), _batches(rng, 7)],
        reference=lambda batches, gain: gain * batches.sum(axis=2),
        budget=Budget("percent of the predicted time without overlap", 75, share_of_serial_time),
        credit=Credit(budget=3),
    ),
]
