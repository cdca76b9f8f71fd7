"""A device array in a global variable. As on a GPU, its address becomes part of the code."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tiling.emulator.frontend import arguments
from tiling.emulator.frontend.builtin import Builtin, returning
from tiling.emulator.frontend.refusals import not_modelled
from tiling.emulator.frontend.thread import WORD
from tiling.source import Place


def is_capturable(value: Any) -> bool:
    return hasattr(type(value), "_capture")


def reader_of(array: Any, name: str, may_capture: bool, place: Place) -> Builtin:
    """A function without arguments that gives the array, and keeps it alive."""
    if not may_capture:
        raise not_modelled(
            f"`{name}`, a device array in a global variable, while it observes a launch "
            "(pass it as an argument)",
            place,
        )
    cells: np.ndarray = array._capture()
    kind = arguments.type_of(name, cells)

    def generate(lowering: Any, sig: Any, args: Any) -> Any:
        builder, words = lowering.builder, arguments.pack(kind, cells)
        constant = ir.ArrayType(WORD, len(words))(words)
        table = cgutils.global_constant(builder, "captured", constant)
        pointers = (builder.gep(table, [WORD(0), WORD(n)]) for n in range(len(words)))
        return arguments.unpack(lowering.context, builder, kind, pointers)

    return Builtin(name, returning(kind), generate)
