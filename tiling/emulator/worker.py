"""The memory with which one core runs blocks. None of it depends on the size of the grid."""

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from tiling.emulator import protocol as p
from tiling.emulator.codegen.machine import NativeStep
from tiling.emulator.codegen.resumable import FRAME_ALIGNMENT
from tiling.emulator.frontend.printing import printed_line
from tiling.emulator.program import Program
from tiling.emulator.scheduler import COMPLETED, run_blocks
from tiling.emulator.sites import Action
from tiling.emulator.warps import settle_warps
from tiling.limits import Dim3, LaunchShape


class Worker:
    def __init__(
        self,
        program: Program,
        step: NativeStep,
        shape: LaunchShape,
        control: np.ndarray,
        arguments: Sequence[int],
    ) -> None:
        self.program, self.shape, self.outcome = program, shape, COMPLETED
        unit = program.unit
        self.units = _units(shape.block, step.lanes).copy()
        count = len(self.units)
        self.mailboxes = np.zeros((count, unit.mailbox_words), np.int64)
        self.frames = _aligned_bytes(count * step.frame_bytes)
        self.locals = _aligned_bytes(count * unit.locals.nbytes)
        self.shared = _aligned_bytes(unit.shared.nbytes + shape.shared_bytes)
        self._on_print = (
            ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._print)
            if program.does(Action.PRINT)
            else None
        )

        self.launch = np.array([0] * p.ARGUMENTS + list(arguments), np.int64)
        self.launch[p.BLOCK_DIM : p.BLOCK_DIM + 3] = shape.block
        self.launch[p.GRID_DIM : p.GRID_DIM + 3] = shape.grid
        for slot, word in {
            p.DYNAMIC_SHARED_BYTES: shape.shared_bytes,
            p.DYNAMIC_SHARED_OFFSET: unit.shared.nbytes,
            p.CONTROL: control.ctypes.data,
            p.ON_PRINT: ctypes.cast(self._on_print, ctypes.c_void_p).value or 0,  # type: ignore[arg-type]
            p.STEP: step.address,
            p.SETTLE_WARPS: settle_warps.address if program.does(Action.WARP_OPERATION) else 0,
            p.UNITS: self.units.ctypes.data,
            p.UNIT_COUNT: count,
            p.MAILBOXES: self.mailboxes.ctypes.data,
            p.MAILBOX_BYTES: self.mailboxes.strides[0],
            p.FRAMES: self.frames.ctypes.data,
            p.FRAME_BYTES: step.frame_bytes,
            p.LOCALS: self.locals.ctypes.data,
            p.LOCAL_BYTES: unit.locals.nbytes,
            p.SHARED: self.shared.ctypes.data,
            p.SHARED_BYTES: self.shared.size,
        }.items():
            self.launch[slot] = word

    @property
    def block_number(self) -> int:
        return int(self.launch[p.BLOCK_NUMBER])

    def run(self, chunk: int) -> None:
        self.outcome = run_blocks(self.launch.ctypes.data, chunk)

    def _print(self, address: int) -> None:
        mailbox = self.mailboxes[
            (address - self.mailboxes.ctypes.data) // self.mailboxes.strides[0]
        ]
        print(printed_line(self.program.sites[mailbox[p.SITE]], mailbox[p.PAYLOAD :]))


@functools.lru_cache(maxsize=64)
def _units(block: Dim3, lanes: int) -> np.ndarray:
    z, y, x = np.mgrid[: block[2], : block[1], : block[0] : lanes].reshape(3, -1)
    units = np.zeros((x.size, p.UNIT_WORDS), np.int64)
    units[:, p.X], units[:, p.Y], units[:, p.Z] = x, y, z
    return units


def _aligned_bytes(count: int) -> np.ndarray:
    spacious = np.empty(count + FRAME_ALIGNMENT, np.uint8)
    start = -spacious.ctypes.data % FRAME_ALIGNMENT
    return spacious[start : start + count]
