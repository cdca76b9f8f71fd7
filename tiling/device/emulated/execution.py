"""Hand a launch to the emulator, with each device array replaced by its cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tiling.device.emulated.arrays import DeviceNDArray, require_contiguous
from tiling.emulator.program import program_for
from tiling.emulator.regions import map_leaves, named_leaves
from tiling.emulator.runner import Launch
from tiling.limits import LaunchShape

# Takes the kernel, grid, block, shared bytes and arguments of a launch.
Launcher = Callable[[Any, Any, Any, Any, Sequence[Any]], None]


def execute(kernel: Any, grid: Any, block: Any, shared_bytes: Any, args: Sequence[Any]) -> None:
    shape, cells = LaunchShape.of(grid, block, shared_bytes), map_leaves(cells_of, tuple(args))
    launch = Launch(program_for(kernel, cells), shape, cells)
    _mark_written(args)
    launch.run()


def adopt_results(args: Sequence[Any], results: Sequence[Any]) -> None:
    """Make it as if a launch that ran on copies had run on `args`."""
    _mark_written(args)
    for arg, result in zip(map(cells_of, leaves(args)), leaves(results), strict=True):
        if isinstance(arg, np.ndarray) and arg.flags.writeable:
            arg[...] = result


def _mark_written(args: Sequence[Any]) -> None:
    for arg in leaves(args):
        if isinstance(arg, DeviceNDArray):
            arg._storage.may_be_written = True


_launchers: list[Launcher] = [execute]


@contextmanager
def intercepted(launcher: Launcher) -> Iterator[None]:
    """Hand every launch to `launcher`, which may pass it on to `execute`."""
    _launchers.append(launcher)
    try:
        yield
    finally:
        _launchers.remove(launcher)


def run(kernel: Any, grid: Any, block: Any, shared_bytes: Any, args: Sequence[Any]) -> None:
    _launchers[-1](kernel, grid, block, shared_bytes, args)


def run_as_numba_does(
    kernel: Any, grid: Any, block: Any, shared_bytes: Any, args: Sequence[Any]
) -> None:
    """Numba copies a NumPy argument to the GPU and back, which only a contiguous one allows."""
    for arg in leaves(args):
        if type(arg) is np.ndarray:
            require_contiguous(arg)
    run(kernel, grid, block, shared_bytes, args)


def cells_of(arg: Any) -> Any:
    if isinstance(arg, DeviceNDArray):
        return arg._cells[()] if arg.dtype.names and not arg.ndim else arg._cells
    if hasattr(arg, "__cuda_array_interface__"):
        raise TypeError(
            "An array on a real GPU cannot go to the emulator. Copy it to the host first, or "
            'launch with backend="gpu".'
        )
    if type(arg).__name__ in ("In", "Out", "InOut") and hasattr(arg, "value"):  # Numba's hints
        return np.array(arg.value) if type(arg).__name__ == "In" else arg.value
    return arg


def leaves(args: Sequence[Any]) -> list[Any]:
    return [leaf for _, leaf in named_leaves("", tuple(args))]
