"""Reading the instructions and loops of a SASS listing."""

import re
from dataclasses import dataclass

_LABEL = re.compile(r"(\.L\w+):")
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)\s*(.*?)\s*;")
_TARGET = re.compile(r"\.L\w+")
_MULTIPLY_ADDS = ("FFMA", "DFMA")
# From the instruction set reference in NVIDIA's "CUDA Binary Utilities". The first match counts.
_PURPOSES = {
    "conversion": r"[FI]2[FI]P?|FRND",
    "float32 arithmetic": r"F(FMA|ADD|MUL|MNMX|SETP?|SEL|CHK)(32I)?|MUFU",
    "float64 arithmetic": r"D(FMA|ADD|MUL|MNMX|SETP?)",
    "global memory": r"LDG|STG|ATOMG|REDG?|LDGSTS",
    "shared memory": r"LDSM?|STS|ATOMS",
    "local memory": r"LDL|STL",
    "other memory": r"U?LDC|LD|ST|ATOM",
    "barriers and branches": r"BAR|BRA|BRX|BSSY|BSYNC|BREAK|CALL|RET|EXIT|WARPSYNC|SSY|SYNC|BRK",
    "integers and indices": r"U?(I\w+|LEA|P?LOP\w*|SH[FLR]|SEL|MOV\w*|PRMT|SGXT)|VI\w+|XMAD",
}


@dataclass(frozen=True)
class Instruction:
    mnemonic: str  # with its modifiers, as in LDS.128
    operands: str

    @property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]


def purpose(opcode: str) -> str:
    return next((name for name, rule in _PURPOSES.items() if re.fullmatch(rule, opcode)), "other")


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
