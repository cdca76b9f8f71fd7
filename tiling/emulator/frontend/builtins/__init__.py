"""Everything under `cuda.` and `math.` that a kernel may use."""

from tiling.emulator.frontend.builtins import (
    atomics,
    barriers,
    bits,
    libdevice,
    memory,
    position,
    vectors,
)
from tiling.emulator.frontend.builtins.maths import MATH

# Keyed by what follows `cuda.`
REGISTERS = {register.name.removeprefix("cuda."): register for register in position.REGISTERS}
FUNCTIONS = {
    function.name.removeprefix("cuda."): function
    for module in (atomics, barriers, bits, libdevice, memory, position, vectors)
    for function in module.FUNCTIONS
}

__all__ = ["FUNCTIONS", "MATH", "REGISTERS"]
