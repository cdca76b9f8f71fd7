"""The warning that float32 data is computed in float64."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.core import ir

from tiling.checker.findings import Finding, Witness
from tiling.checker.record import Record
from tiling.emulator.frontend.device_functions import DeviceFunction
from tiling.emulator.frontend.inference import TypedFunction
from tiling.emulator.frontend.variables import is_expression, place_of, statements
from tiling.source import Place


def find(record: Record) -> Iterator[Finding]:
    if any(region.cells.dtype == np.float64 for region in record.observation.regions):
        return  # then float64 is meant
    places = dict.fromkeys(place for function in record.functions for place in _widenings(function))
    if places:
        yield Finding(
            "float64",
            f"float32 data is computed in float64 in {record.kernel_name}",
            "Numba widens float32 when it meets an int or a Python float, as in `x * 2` or a sum "
            "that starts at 0.0. Most GPUs are 32 to 64 times slower in float64.",
            "Write such numbers as float32(0) and float32(2).",
            tuple(Witness(place) for place in places),
            is_fault=False,
        )


def _widenings(function: TypedFunction) -> Iterator[Place]:
    """The lines that compute a float64 from float32, directly or through a widened variable."""
    typemap = function.typemap
    assignments = [each for each in statements(function.func_ir) if isinstance(each, ir.Assign)]
    narrow = {name for name, kind in typemap.items() if kind == types.float32}
    while widened := {
        each.target.name
        for each in assignments
        if each.target.name not in narrow
        and typemap[each.target.name] == types.float64
        and isinstance(each.value, ir.Var)
        and each.value.name in narrow
    }:
        narrow |= widened
    for each in assignments:
        if (
            typemap[each.target.name] == types.float64
            and _is_arithmetic(each.value, typemap)
            and any(var.name in narrow for var in each.value.list_vars())
        ):
            yield place_of(function.func_ir, each.loc)


def _is_arithmetic(value: Any, typemap: Any) -> bool:
    if is_expression(value, "call"):  # float64(x) is deliberate
        return not isinstance(typemap[value.func.name], types.NumberClass | DeviceFunction)
    return is_expression(value, "binop", "inplace_binop")
