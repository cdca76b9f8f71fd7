"""A launch on copies of its arguments, on one core, that tells an observer what it does.

An observer is two `native.entry_point` functions and a record of its own; `protocol` lists the
calls. Blocks, and the threads of a block between two barriers, run in ascending order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiling.emulator import protocol as p
from tiling.emulator.native import entry_point
from tiling.emulator.program import named_arguments, program_for
from tiling.emulator.regions import Region, Space, copy_together, map_leaves, named_leaves
from tiling.emulator.runner import Launch
from tiling.emulator.scheduler import COMPLETED
from tiling.emulator.sites import Allocation
from tiling.limits import LaunchShape

_SCRATCH_BYTES = 4096


class Observation:
    def __init__(
        self,
        kernel: Any,
        shape: LaunchShape,
        args: Sequence[Any],
        mode: p.Mode = p.Mode.OBSERVED,
        on_device: Sequence[np.ndarray] = (),
    ) -> None:
        """`args` hold NumPy arrays. Those `on_device` keep their alignment in the copy."""
        self.shape = shape
        self.program = program_for(kernel, args, mode)
        self.sites = self.program.sites
        self.args = copy_arguments(tuple(args), on_device)
        self.launch = Launch(self.program, shape, self.args, cores=1)
        (self.worker,) = self.launch.workers

        unit, worker = self.program.unit, self.worker
        self.regions = [
            *(
                Region(name, "global", _cells(value))
                for name, value in named_arguments(kernel, self.args).items()
                if isinstance(value, np.ndarray | np.void)
            ),
            *(self._declared(array, "shared", worker.shared) for array in unit.shared.arrays),
            *(self._declared(array, "local", worker.locals) for array in unit.locals.arrays),
        ]
        widest = max((region.cells.itemsize for region in self.regions), default=0)
        self._scratch = np.zeros(_SCRATCH_BYTES + widest, np.uint8)
        worker.launch[p.SCRATCH] = self._scratch.ctypes.data
        self.read_queue = np.zeros(1 + p.QUEUE_WORDS, np.int64)
        worker.launch[p.READ_QUEUE] = self.read_queue.ctypes.data
        worker.launch[p.ON_PRINT] = _stay_silent.address

    def attach(self, on_access: entry_point, on_event: entry_point, record: np.ndarray) -> None:
        """Both functions get the address of `record` first. Keep what it points to alive."""
        self._record = record
        self.worker.launch[p.ON_ACCESS] = on_access.address
        self.worker.launch[p.ON_EVENT] = on_event.address
        self.worker.launch[p.OBSERVER] = record.ctypes.data

    def run(self, first: int, end: int, iterations: int) -> bool:
        """Run blocks `first` to `end`. Gives False if the observer stopped one.

        After `iterations` rounds of loops, every further round is a LOOP_OVERRUNS event. The
        observer stops the launch by setting BLOCK_LIMIT to 0.
        """
        self.launch.control[p.ITERATIONS_LEFT] = iterations
        self.launch.run_blocks(first, end)
        return self.worker.outcome == COMPLETED

    def in_first_thread(self, addresses: np.ndarray) -> np.ndarray:
        """Addresses in any thread's local memory become those in the first thread's."""
        start, size = self.worker.locals.ctypes.data, self.program.unit.locals.nbytes
        is_local = (addresses >= start) & (addresses < start + self.worker.locals.size)
        return np.where(is_local, start + (addresses - start) % max(size, 1), addresses)

    def locate(self, address: int, name: str = "") -> tuple[Region, tuple[int, ...]] | None:
        """The array and index at an address. Where arrays overlap, `name` is preferred."""
        address = int(self.in_first_thread(np.array(address)))
        for region in sorted(self.regions, key=lambda region: region.name != name):
            if (index := region.index_at(address)) is not None:
                return region, index
        return None

    def _declared(self, array: Allocation, space: Space, memory: np.ndarray) -> Region:
        shape, offset = array.shape, array.offset
        if array.is_dynamic:
            shape = (self.shape.shared_bytes // array.dtype.itemsize,)
            offset = self.program.unit.shared.nbytes
        return Region(array.name, space, np.ndarray(shape, array.dtype, memory[offset:]))


@entry_point
def _stay_silent(mailbox: int) -> int:
    return 0


def _cells(value: Any) -> np.ndarray:
    return value if isinstance(value, np.ndarray) else np.ndarray((), value.dtype, value.data)


def copy_arguments(args: tuple[Any, ...], on_device: Sequence[np.ndarray] = ()) -> Any:
    arrays = [leaf for _, leaf in named_leaves("", args) if isinstance(leaf, np.ndarray)]
    aligned = [any(array is other for other in on_device) for array in arrays]
    copies = iter(copy_together(arrays, aligned))

    def copy(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return next(copies)
        return np.array([leaf])[0] if isinstance(leaf, np.void) else leaf

    return map_leaves(copy, args)
