"""What a check finds: what happened, where, to whom, how often, and what to try."""

from dataclasses import dataclass, field

from tiling.limits import Dim3, LaunchShape
from tiling.source import Place


@dataclass(frozen=True)
class Witness:
    """One thread at one line."""

    place: Place
    block: Dim3 | None = None
    thread: Dim3 | None = None
    verb: str = ""
    subject: str = ""
    array: str | None = None
    index: tuple[int, ...] | None = None


@dataclass(frozen=True, repr=False)
class Finding:
    """A fault or a warning. `pattern` names the usual mistake that it matches, if any."""

    kind: str
    title: str
    explanation: str
    advice: str
    witnesses: tuple[Witness, ...] = ()
    array: str | None = None
    count: int = 1
    pattern: str | None = None
    is_fault: bool = True
    shape: LaunchShape | None = field(default=None, compare=False)

    @property
    def lines(self) -> tuple[int, ...]:
        return tuple(sorted({witness.place.line for witness in self.witnesses}))

    @property
    def heading(self) -> str:
        blocks = self._blocks()
        if len(blocks) != 1 or self.shape is None:
            return self.title
        return f"{self.title}, block {self.shape.spell(*blocks)}"

    @property
    def table(self) -> list[str]:
        """For each witness: the line's number, what the thread does there, and the line's text."""
        rows = [(f"line {w.place.line}", self._deed(w), w.place.source) for w in self.witnesses]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        padded = (filter(None, map(str.ljust, row, widths)) for row in rows)
        return [f"  {'  '.join(cells)}".rstrip() for cells in padded]

    @property
    def message(self) -> str:
        return "\n".join(filter(None, [self.heading, *self.table, self.explanation, self.advice]))

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"Finding({self.kind!r}, array={self.array!r}, lines={self.lines})"

    def _blocks(self) -> set[Dim3]:
        return {witness.block for witness in self.witnesses if witness.block is not None}

    def _deed(self, witness: Witness) -> str:
        who = ""
        if self.shape and witness.thread is not None and witness.block is not None:
            who = f"thread {self.shape.spell(witness.thread)}"
            if len(self._blocks()) > 1:
                who += f" of block {self.shape.spell(witness.block)}"
        return " ".join(filter(None, [who, witness.verb, witness.subject]))
