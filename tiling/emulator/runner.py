"""Run one launch on all cores, while the calling thread stays free to take Ctrl-C."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numba import config

from tiling.emulator import protocol as p
from tiling.emulator.failures import explain_failure
from tiling.emulator.frontend.arguments import pack
from tiling.emulator.program import Program
from tiling.emulator.scheduler import COMPLETED, run_blocks
from tiling.emulator.sites import Action
from tiling.emulator.worker import Worker
from tiling.limits import LaunchShape

_CHUNKS_PER_WORKER = 64
NAP_SECONDS = 0.1  # on Windows, Ctrl-C does not interrupt a wait
_MOST_BLOCKS = 2**62  # the largest grid would overflow the block counter; neither would finish


class Launch:
    """A compiled kernel with its arguments, ready to run. NumPy arrays are written in place."""

    def __init__(
        self, program: Program, shape: LaunchShape, args: Sequence[Any], cores: int | None = None
    ) -> None:
        program.check_fits(shape)
        self.program, self.shape, self.args = program, shape, args
        self._is_interrupted = False
        self.control = np.zeros(p.CONTROL_WORDS, np.int64)
        if cores is None:  # one core keeps printed lines in order
            cores = 1 if program.does(Action.PRINT) else config.NUMBA_NUM_THREADS
        step = program.step_for(shape)
        words = [
            word for item in zip(program.argument_types, args, strict=True) for word in pack(*item)
        ]
        self.workers = [
            Worker(program, step, shape, self.control, words)
            for _ in range(min(cores, shape.blocks))
        ]
        run_blocks.address  # noqa: B018  compile it here, where Ctrl-C works

    def run(self) -> None:
        """Run every block. Raises KernelError for the first block that goes wrong."""
        self.run_blocks(0, self.shape.blocks)
        failed = [worker for worker in self.workers if worker.outcome != COMPLETED]
        if failed:
            raise explain_failure(min(failed, key=lambda worker: worker.block_number))

    def interrupt(self) -> None:
        """From another thread: make `run` end soon, whether or not it has begun."""
        self._is_interrupted = True

    def run_blocks(self, first: int, end: int) -> None:
        """Run some blocks, and leave each worker's `outcome` to the caller."""
        end = min(end, _MOST_BLOCKS)
        self.control[p.NEXT_BLOCK], self.control[p.BLOCK_LIMIT] = first, end
        chunk = max(1, (end - first) // (_CHUNKS_PER_WORKER * len(self.workers)))
        running = []
        try:
            for worker in self.workers:
                running.append(_pool().submit(self._work, worker, chunk))
            while wait(running, NAP_SECONDS).not_done:
                if self._is_interrupted:
                    self.control[p.BLOCK_LIMIT] = 0
        except BaseException:
            self.control[p.BLOCK_LIMIT] = 0
            wait(running)
            raise
        for future in running:
            future.result()

    def _work(self, worker: Worker, chunk: int) -> None:
        # A method of the launch, so that its arrays outlive the worker whatever the caller does.
        worker.run(chunk)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    # Spare threads, so that launches from several Python threads do not queue up.
    return ThreadPoolExecutor(4 * config.NUMBA_NUM_THREADS, "tiling-emulator")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads
