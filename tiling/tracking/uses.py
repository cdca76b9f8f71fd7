"""The memory that a copy or a launch reads and writes."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from tiling.checker import layout
from tiling.checker.checking import DEFAULT_STEPS
from tiling.checker.record import Record
from tiling.device.activity import Call, KernelCall, Kind, Memory
from tiling.device.emulated.execution import cells_of
from tiling.device.observing import observe
from tiling.emulator.frontend.arguments import type_of
from tiling.emulator.frontend.unit import Unit
from tiling.emulator.program import named_arguments, parameter_names
from tiling.emulator.protocol import Mode
from tiling.emulator.regions import map_leaves
from tiling.errors import CompileError
from tiling.tracking.footprints import Footprint


@dataclass(frozen=True)
class Use:
    memory: Memory
    footprint: Footprint
    writes: bool
    name: str = ""  # the kernel's parameter
    is_on_host: bool = False


def uses_of(call: Call) -> list[Use]:
    """For a launch: all of each array that it is given, and whether its code may write that."""
    if call.launch is not None:
        written = _written_parameters(call.launch)
        return [
            Use(memory, Footprint.of(memory), name.partition("[")[0] in written, name)
            for name, memory in _arrays(call.launch).items()
        ]
    sides = ((call.source, False, Kind.TO_DEVICE), (call.target, True, Kind.TO_HOST))
    return [
        Use(memory, Footprint.of(memory), writes, is_on_host=call.kind is host_side)
        for memory, writes, host_side in sides
        if memory is not None and (call.is_pinned or call.kind is not host_side)
    ]


def exact_uses(launch: KernelCall) -> list[Use]:
    """The cells that a launch touches. That takes a run of the checker, so ask only in doubt."""
    record = Record(observe(*launch, Mode.QUEUED), None, {})
    record.run(DEFAULT_STEPS)
    arrays, uses = _arrays(launch), []
    for buffer, region in record.global_arrays():
        if (memory := arrays.get(region.name)) is not None:
            touched: Any = buffer.stamps[:, :, 0][:, buffer.cells_of(region)].any(axis=-1)
            written = touched[layout.WRITE] | touched[layout.ATOMIC]
            uses.append(Use(memory, Footprint.of(memory, written), True, region.name))
            uses.append(Use(memory, Footprint.of(memory, touched[layout.READ]), False, region.name))
    return uses


def _arrays(launch: KernelCall) -> dict[str, Memory]:
    arguments = named_arguments(launch.kernel, launch.args)
    found = {name: _memory_of(arg) for name, arg in arguments.items()}
    return {name: memory for name, memory in found.items() if memory is not None}


def _memory_of(arg: Any) -> Memory | None:
    if (interface := getattr(arg, "__cuda_array_interface__", None)) is None:
        cells = cells_of(arg)
        return Memory.of(cells) if isinstance(cells, np.ndarray) else None
    shape, itemsize = tuple(interface["shape"]), np.dtype(interface["typestr"]).itemsize
    in_rows = [itemsize * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return Memory(
        interface["data"][0], shape, tuple(interface.get("strides") or in_rows), itemsize, arg
    )


def _written_parameters(launch: KernelCall) -> frozenset[str]:
    names = tuple(parameter_names(launch.kernel, launch.args))
    kinds = tuple(map(type_of, names, map_leaves(_like, tuple(launch.args))))
    return _probe_writes(launch.kernel.py_func, names, kinds)


def _like(arg: Any) -> Any:
    """Something of the same Numba type, without reading a GPU's memory."""
    if (interface := getattr(arg, "__cuda_array_interface__", None)) is None:
        return cells_of(arg)
    return np.empty((1,) * len(interface["shape"]), interface.get("descr") or interface["typestr"])


@functools.lru_cache(maxsize=256)
def _probe_writes(function: Any, names: tuple[str, ...], kinds: tuple[Any, ...]) -> frozenset[str]:
    """A kernel may write a parameter unless it also compiles with that parameter read-only."""

    def compiles(position: int) -> bool:
        kind = kinds[position]
        if not isinstance(kind, types.Array) or isinstance(kind.dtype, types.Record):
            return False
        trial = (*kinds[:position], kind.copy(readonly=True), *kinds[position + 1 :])
        try:
            with global_compiler_lock:
                Unit(Mode.FAST, debug=False).typed(function, trial)
        except CompileError:
            return False
        return True

    return frozenset(name for position, name in enumerate(names) if not compiles(position))
