"""Emit the code by which a thread reads its launch and talks to the scheduler."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tiling.emulator import protocol as p

WORD = ir.IntType(64)
INT32 = ir.IntType(32)
BYTES = ir.IntType(8).as_pointer()

# `codegen` replaces calls of these two by returns from `step`.
SUSPEND = "tiling.suspend"
ABORT = "tiling.abort"

_TYPES = {"launch": WORD.as_pointer(), "mailbox": WORD.as_pointer()}
_TYPES |= dict.fromkeys(("frame", "locals", "shared"), BYTES)
PARAMETER_TYPES = [_TYPES.get(name, WORD) for name in p.STEP_PARAMETERS]


class _VolatileLoad(ir.LoadInstr):
    """A load that stays in its loop. An atomic one would keep all the other loads there too."""

    def descr(self, buf: list[str]) -> None:
        super().descr(buf)
        buf[-1] = buf[-1].replace("load ", "load volatile ", 1)


class Thread:
    """The parameters of `step`, which every function of a kernel receives after its own."""

    def __init__(self, builder: Any, parameters: Sequence[Any]) -> None:
        self.builder = builder
        self.parameters = list(parameters)
        self.launch, self.mailbox, _, self.locals, self.shared, *self.position, _ = parameters
        # Read here, before any branch, so that it is plainly the same for all threads.
        self._control = builder.inttoptr(self.launch_word(p.CONTROL), WORD.as_pointer())

    def launch_word(self, slot: int) -> Any:
        return self.builder.load(self.builder.gep(self.launch, [WORD(slot)]))

    def control_cell(self, slot: int) -> Any:
        return self.builder.gep(self._control, [WORD(slot)])

    def must_stop(self) -> Any:
        limit = _VolatileLoad(self.builder.block, self.control_cell(p.BLOCK_LIMIT))
        self.builder._insert(limit)
        return self.builder.icmp_signed("<=", limit, self.launch_word(p.BLOCK_NUMBER))

    def post(self, slot: int, value: Any) -> None:
        value = WORD(value) if isinstance(value, int) else value
        self.builder.store(value, self.builder.gep(self.mailbox, [WORD(slot)]))

    def reply(self, slot: int = p.REPLY) -> Any:
        return self.builder.load(self.builder.gep(self.mailbox, [WORD(slot)]))

    def call(self, slot: int, *words: Any) -> None:
        """Call the native function whose address is in the launch record."""
        function = ir.FunctionType(ir.VoidType(), [WORD] * len(words))
        target = self.builder.inttoptr(self.launch_word(slot), function.as_pointer())
        self.builder.call(target, [WORD(w) if isinstance(w, int) else w for w in words])

    def notify(self, event: int, site: int, detail: Any = 0) -> None:
        self.call(p.ON_EVENT, self.launch_word(p.OBSERVER), event, site, detail)

    def suspend(self, site: int, waits_for: int) -> None:
        self.post(p.SITE, site)
        self.post(p.WAITS_FOR, waits_for)
        # Convergent: the optimiser may not move a barrier into a branch.
        self._call_marker(SUSPEND, "convergent")

    def abort(self, site: int) -> None:
        """End the launch. This terminates the current basic block."""
        self.post(p.SITE, site)
        self.post(p.THREAD_X, self.position[0])
        self._call_marker(ABORT, "noreturn")
        self.builder.unreachable()

    def to_word(self, value: Any) -> Any:
        """The bits of a number of up to 64 bits."""
        if isinstance(value.type, ir.FloatType):
            value = self.builder.bitcast(value, INT32)
        elif isinstance(value.type, ir.DoubleType):
            value = self.builder.bitcast(value, WORD)
        return self.builder.zext(value, WORD)

    def from_word(self, word: Any, kind: Any) -> Any:
        if isinstance(kind, ir.IntType):
            return self.builder.trunc(word, kind)
        bits = self.builder.trunc(word, INT32 if isinstance(kind, ir.FloatType) else WORD)
        return self.builder.bitcast(bits, kind)

    def _call_marker(self, name: str, attribute: str) -> None:
        nothing = ir.FunctionType(ir.VoidType(), [])
        marker = cgutils.get_or_insert_function(self.builder.module, nothing, name)
        marker.attributes.add(attribute)
        marker.attributes.add("nounwind")
        self.builder.call(marker, [])
