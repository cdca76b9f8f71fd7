"""Prepare any launch for observation, wherever its arrays live."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiling.device.activity import quietly
from tiling.device.borrowing import borrow_from_host
from tiling.device.emulated import jobs
from tiling.device.emulated.arrays import DeviceNDArray
from tiling.device.emulated.execution import cells_of, leaves
from tiling.emulator.observation import Observation
from tiling.emulator.protocol import Mode
from tiling.emulator.regions import map_leaves
from tiling.limits import LaunchShape


def observe(
    kernel: Any, shape: LaunchShape, args: Sequence[Any], mode: Mode = Mode.OBSERVED
) -> Observation:
    """Arrays on a real GPU are copied to the host. The launch works on copies in any case."""
    on_device = [cells_of(arg) for arg in leaves(args) if isinstance(arg, DeviceNDArray)]
    return Observation(kernel, shape, map_leaves(on_host, tuple(args)), mode, on_device)


def on_host(arg: Any) -> Any:
    arg = borrow_from_host("An argument", arg)
    if hasattr(arg, "__cuda_array_interface__") and not isinstance(arg, DeviceNDArray):
        from numba import cuda

        with quietly():
            cuda.synchronize()
            return cuda.as_cuda_array(arg).copy_to_host()
    if hasattr(arg, "copy_to_host"):
        jobs.settle()
    return cells_of(arg)


def unwritten_cells(arg: Any) -> np.ndarray | None:
    """The cells of a `device_array` that nothing has written. None if there are none."""
    return (
        arg._storage.unwritten(on_host(arg))
        if isinstance(arg, DeviceNDArray) and arg.ndim
        else None
    )
