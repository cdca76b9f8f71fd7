"""Hand a launch to the emulator, with each device array replaced by its cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiling.device.emulated.arrays import DeviceNDArray, require_contiguous
from tiling.emulator.program import program_for
from tiling.emulator.regions import map_leaves, named_leaves
from tiling.emulator.runner import Launch
from tiling.limits import LaunchShape


def run(kernel: Any, shape: LaunchShape, args: Sequence[Any]) -> None:
    cells = map_leaves(cells_of, tuple(args))
    launch = Launch(program_for(kernel, cells), shape, cells)
    for arg in leaves(args):
        if isinstance(arg, DeviceNDArray):
            arg._storage.may_be_written = True
    launch.run()


def run_as_numba_does(
    kernel: Any, grid: Any, block: Any, shared_bytes: Any, args: Sequence[Any]
) -> None:
    """Numba copies a NumPy argument to the GPU and back, which only a contiguous one allows."""
    for arg in leaves(args):
        if type(arg) is np.ndarray:
            require_contiguous(arg)
    run(kernel, LaunchShape.of(grid, block, shared_bytes), args)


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
