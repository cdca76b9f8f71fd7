"""Read the operands of one thread's instruction."""

import re

from tiling.emulator.codegen.assembly import Instruction
from tiling.emulator.codegen.divergence import CannotVectorise

# What LLVM promises about an operand. None of it is promised of an idle lane.
_PROMISES = re.compile(
    r"\b(?:nsw|nuw|nusw|exact|disjoint|nneg|samesign|inbounds|noundef|nonnull) "
    r"|\b(?:range|nofpclass)\([^)]*\) "
)
_TYPED = re.compile(r"(.*?)((?:i\d+|float|double|ptr|\[[^%@]*\])\**) ([^ ]+|[a-z]+ \(.*\))")


def operands_of(instruction: Instruction) -> str:
    """What follows the opcode."""
    return _PROMISES.sub("", instruction.text).partition(f"{instruction.opcode} ")[2]


def typed(operand: str) -> tuple[str, str]:
    found = _TYPED.fullmatch(operand)
    if found is None or "<" in operand or "{" in operand:
        raise CannotVectorise(operand)
    return found[2], found[3]
