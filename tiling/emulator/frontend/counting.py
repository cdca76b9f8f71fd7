"""Lowering for Mode.COUNTED: a fast run that counts what it executes, and reports a sample of it.

Lanes act together when they reach one site in the same round of every loop and the same call of
every device function. `path` is a hash of those rounds and calls, so it names a warp's request.

`window` is a hash of the rounds of the loops that the GPU's compiler does not unroll. A round is
reported only if its window is at most the threshold of its loop, so all lanes report the same
rounds. The windows of successive rounds spread evenly, and that of the first is 0.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from numba.core import cgutils, ir

from tiling.emulator import protocol as p
from tiling.emulator.frontend import observing
from tiling.emulator.frontend.builtin import Builtin
from tiling.emulator.frontend.device_functions import DeviceFunction
from tiling.emulator.frontend.lowering import ThreadLowering
from tiling.emulator.frontend.nesting import Nest, nests_by_block
from tiling.emulator.frontend.operations import Estimator
from tiling.emulator.frontend.refusals import callee_name
from tiling.emulator.frontend.skipping import can_skip, skip_rounds
from tiling.emulator.frontend.thread import WORD
from tiling.emulator.frontend.variables import place_of
from tiling.emulator.sites import Action, Site
from tiling.limits import MAX_THREADS_PER_BLOCK

if TYPE_CHECKING:
    from tiling.emulator.frontend.unit import Unit

_GOLDEN_RATIO = 0x61C8864680B583EB  # as a fraction of 2**64
_SCRAMBLE = 0x5851F42D4C957F2D


@dataclass(frozen=True)
class Addressing:
    """The detail of an access."""

    instructions: float  # that form its address
    copies: int  # how often unrolling repeats it
    loop: Nest | None  # the innermost loop around it that is not unrolled


class _Whereabouts(NamedTuple):
    """A stack slot for each thing that a thread knows of its place in the loops."""

    path: Any
    window: Any
    loop: Any  # the site of the loop that sets the window, or -1
    is_reported: Any


class CountingLowering(ThreadLowering):
    def __init__(self, unit: "Unit", fndesc: Any, func_ir: Any, depth: int) -> None:
        super().__init__(unit, fndesc, func_ir, depth)
        self.mode = p.Mode.FAST  # mistakes end the launch, as in a plain run
        self._nests = nests_by_block(func_ir, fndesc.typemap)
        self._labels = {id(block): label for label, block in self.blocks.items()}
        self._estimator = Estimator(func_ir, fndesc.typemap, fndesc.calltypes)
        self._nest: Nest | None = None
        self._sites_in: dict[Nest | None, list[int]] = defaultdict(list)
        self._skippable = {
            self.blocks[max(nest.body)].terminator: nest
            for nest in self._nests.values()
            if can_skip(func_ir, fndesc.typemap, nest)
        }

    def extract_function_arguments(self) -> None:
        super().extract_function_arguments()
        self._record = self.builder.inttoptr(self.thread.launch_word(p.OBSERVER), WORD.as_pointer())
        self._rounds = {nest: self._slot() for nest in self._nests.values()}
        self._is_out_of_step = {nest: self._slot() for nest in self._rounds}
        self._whereabouts = {
            nest: _Whereabouts(*(self._slot() for _ in _Whereabouts._fields))
            for nest in (None, *self._rounds)
        }
        passed = [self.builder.load(self._word(p.CALLER + n)) for n in range(4)]
        self._settle(None, passed if self.depth else [WORD(0), WORD(0), WORD(-1), WORD(1)])

    def lower_block(self, block: Any) -> None:
        label = self._labels[id(block)]
        self._nest = nest = self._nests.get(label)
        if nest and label == nest.header:
            self._start_round(nest, block)
        for target in block.terminator.get_targets():
            entered = self._nests.get(target)
            while entered and label not in entered.body:
                self.builder.store(WORD(0), self._rounds[entered])
                self.builder.store(WORD(0), self._is_out_of_step[entered])
                self._settle(entered, self._here())
                entered = entered.outer
        if work := self._estimator.work_of(block, nest):
            self._visit(
                self.unit.number(Site(Action.BLOCK, next(iter(work)), detail=work)), WORD(0)
            )
        super().lower_block(block)

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.Jump) and inst in self._skippable:
            self._skip(self._skippable[inst])
        super().lower_inst(inst)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        callee = self.typeof(expr.func.name)
        if isinstance(callee, DeviceFunction):
            path, *rest = self._here()
            call = WORD(self.site(Action.CALL, callee.function.__name__))
            for n, word in enumerate((self._mixed(path, call), *rest)):
                self.builder.store(word, self._word(p.CALLER + n))
        elif not isinstance(callee, Builtin):
            observing.observe_library_call(self, callee_name(callee), expr)
        return super().lower_call(resty, expr)

    def count_access(self, action: Action, kind: Any, cell: Any) -> None:
        nest, size = self._nest, self.context.get_abi_sizeof(self.context.get_data_type(kind))
        detail = Addressing(
            self._estimator.addressing(self.statement, nest),
            nest.copies if nest else 1,
            nest and nest.rolled,
        )
        self._visit(self.site(action, size=size, detail=detail), self.builder.ptrtoint(cell, WORD))

    def _start_round(self, nest: Nest, header: Any) -> None:
        builder = self.builder
        number = builder.load(self._rounds[nest])
        builder.store(builder.add(number, WORD(1)), self._rounds[nest])
        path, window, loop, is_reported = self._read(nest.outer)
        if nest.rounds is None:
            place = next(
                (loop.place for jump, loop in self._loops.items() if jump in self._jumps_to(nest)),
                place_of(self.func_ir, header.terminator.loc),
            )
            is_skippable = nest in self._skippable.values()
            site = self.unit.number(Site(Action.LOOP, place, detail=is_skippable))
            self._keep_to_limits(site, number)
            step = builder.mul(number, WORD(_GOLDEN_RATIO))
            window, loop = builder.add(builder.mul(window, WORD(_SCRAMBLE)), step), WORD(site)
            threshold = builder.load(self._site_word(site, p.THRESHOLD))
            is_reported = builder.zext(builder.icmp_unsigned("<=", window, threshold), WORD)
            is_reported = builder.and_(
                is_reported, builder.not_(builder.load(self._is_out_of_step[nest]))
            )
        self._settle(nest, [self._mixed(path, number), window, loop, is_reported])

    def _skip(self, nest: Nest) -> None:
        builder, wanted = self.builder, self.builder.load(self._word(p.SKIPPED_ROUNDS))
        with builder.if_then(builder.icmp_signed(">", wanted, WORD(0))):
            skipped = skip_rounds(self, nest, wanted)
            for site in self._sites_in[nest]:
                self._add(self._site_word(site, p.VISITS), skipped)
            # Lanes with longer loops skip this thread's last round, so it is not reported.
            is_early = builder.zext(builder.icmp_signed("<", skipped, wanted), WORD)
            builder.store(is_early, self._is_out_of_step[nest])

    def _jumps_to(self, nest: Nest) -> set[int]:
        jumps = (self.blocks[label].terminator for label in nest.body)
        return {id(jump) for jump in jumps if nest.header in jump.get_targets()}

    def _keep_to_limits(self, site: int, number: Any) -> None:
        builder = self.builder
        left = self._add(self._word(p.ROUNDS_LEFT), WORD(-1))
        with builder.if_then(cgutils.is_neg_int(builder, left), likely=False):
            self.thread.abort(site)
        has_enough = builder.icmp_signed(">=", number, builder.load(self._word(p.LAST_ROUND)))
        with builder.if_then(has_enough, likely=False):
            self.call_conv.return_exc(builder)  # which ends the thread quietly

    def _visit(self, site: int, address: Any) -> None:
        builder, thread = self.builder, self.thread
        self._sites_in[self._nest].append(site)
        self._add(self._site_word(site, p.VISITS), WORD(1))
        path, window, loop, is_reported = self._here()
        with builder.if_then(builder.trunc(is_reported, cgutils.bool_t), likely=False):
            x, y, z = thread.position
            width, height = (thread.launch_word(p.BLOCK_DIM + axis) for axis in range(2))
            number = builder.add(builder.mul(builder.add(builder.mul(z, height), y), width), x)
            first = builder.mul(thread.launch_word(p.BLOCK_NUMBER), WORD(MAX_THREADS_PER_BLOCK))
            who, record = builder.add(first, number), thread.launch_word(p.OBSERVER)
            thread.call(p.ON_ACCESS, record, site, who, path, window, loop, address)

    def _mixed(self, path: Any, number: Any) -> Any:
        builder = self.builder
        product = builder.mul(builder.add(builder.add(path, number), WORD(1)), WORD(_SCRAMBLE))
        return builder.xor(product, builder.lshr(product, WORD(29)))

    def _here(self) -> list[Any]:
        return self._read(self._nest)

    def _read(self, nest: Nest | None) -> list[Any]:
        return [self.builder.load(slot) for slot in self._whereabouts[nest]]

    def _settle(self, nest: Nest | None, words: list[Any]) -> None:
        for slot, word in zip(self._whereabouts[nest], words, strict=True):
            self.builder.store(word, slot)

    def _slot(self) -> Any:
        return cgutils.alloca_once(self.builder, WORD)

    def _word(self, index: int) -> Any:
        return self.builder.gep(self._record, [WORD(index)])

    def _site_word(self, site: int, column: int) -> Any:
        return self._word(p.SITE_TABLE + p.SITE_WORDS * site + column)

    def _add(self, cell: Any, amount: Any) -> Any:
        total = self.builder.add(self.builder.load(cell), amount)
        self.builder.store(total, cell)
        return total
