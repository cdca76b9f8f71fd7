"""Reading the instructions and loops of a SASS listing."""

import re
from dataclasses import dataclass

_LABEL = re.compile(r"(\.L\w+):")
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)\s*(.*?)\s*;")
_TARGET = re.compile(r"\.L\w+")
_MULTIPLY_ADDS = ("FFMA", "DFMA")


@dataclass(frozen=True)
class Instruction:
    mnemonic: str  # with its modifiers, as in LDS.128
    operands: str

    @property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]


def main_loop(sass: str) -> list[Instruction]:
    """The innermost loop with the most floating-point multiply-adds, else the longest, or []."""
    instructions, loops = _parse(sass)
    innermost = [
        instructions[loop.start : loop.stop]
        for loop in loops
        if not any(loop.start < other.start and other.stop <= loop.stop for other in loops)
    ]
    return max(
        innermost,
        key=lambda body: (sum(step.opcode in _MULTIPLY_ADDS for step in body), len(body)),
        default=[],
    )


def _parse(sass: str) -> tuple[list[Instruction], list[range]]:
    """The instructions, and the span of each loop: from a label to a branch back to it."""
    instructions: list[Instruction] = []
    labels: dict[str, int] = {}
    loops = []
    for line in sass.splitlines():
        if label := _LABEL.match(line):
            labels[label[1]] = len(instructions)
        elif match := _INSTRUCTION.match(line):
            instructions.append(step := Instruction(*match.groups()))
            target = _TARGET.search(step.operands)
            if step.opcode == "BRA" and target and target[0] in labels:
                loops.append(range(labels[target[0]], len(instructions)))
    # Every listing ends in a branch to itself, which never runs.
    return instructions, [loop for loop in loops if len(loop) > 1]
