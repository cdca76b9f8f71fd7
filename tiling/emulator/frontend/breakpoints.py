"""The variables of a function that calls `breakpoint()`. Numba drops each after its last use."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from tiling.emulator.frontend.builtin import Builtin, returning
from tiling.emulator.frontend.emitter import Emitter
from tiling.emulator.frontend.native import WORD
from tiling.emulator.frontend.variables import learners_name
from tiling.emulator.hooks import NOBODY
from tiling.emulator.records import LaunchRecord, Mailbox
from tiling.emulator.sites import Action

_NUMBERS = types.Integer | types.Float | types.Boolean


class Variables:
    """A slot for each name and type, and for each name one that says which was set last."""

    def __init__(self, lowering: Emitter) -> None:
        self._lowering, builder = lowering, lowering.builder
        self._slots: dict[str, dict[Any, Any]] = {}
        for block in lowering.blocks.values():
            for target in (each.target for each in block.body if hasattr(each, "target")):
                kind = types.unliteral(lowering.typeof(target.name))
                if learners_name(target) and _can_be_shown(kind):
                    slot = cgutils.alloca_once(builder, lowering.context.get_value_type(kind))
                    self._slots.setdefault(learners_name(target), {})[kind] = slot
        self._latest = {name: cgutils.alloca_once(builder, WORD) for name in self._slots}

    def keep(self, target: Any) -> None:
        lowering, name = self._lowering, learners_name(target)
        kind, slots = types.unliteral(lowering.typeof(target.name)), self._slots.get(name, {})
        if kind in slots:
            lowering.builder.store(lowering._cast_var(target, kind), slots[kind])
            lowering.builder.store(WORD(1 + list(slots).index(kind)), self._latest[name])

    def words(self) -> Iterator[Any]:
        builder = self._lowering.builder
        for name, slots in self._slots.items():
            yield builder.load(self._latest[name])
            for kind, slot in slots.items():
                yield from self._words_of(kind, builder.load(slot))

    def _words_of(self, kind: Any, value: Any) -> Iterator[Any]:
        context, builder = self._lowering.context, self._lowering.builder
        if isinstance(kind, _NUMBERS):
            yield self._lowering.thread.to_word(context.get_value_as_data(builder, kind, value))
        elif isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            yield builder.ptrtoint(array.data, WORD)
            for axes in (array.shape, array.strides):
                yield from cgutils.unpack_tuple(builder, axes)
        else:
            for n, part in enumerate(_parts(kind)):
                yield from self._words_of(part, builder.extract_value(value, n))

    def reader(self) -> Any:
        """A function from those words to the variables that have values."""
        kinds = {name: list(slots) for name, slots in self._slots.items()}

        def read(words: Iterator[int]) -> dict[str, Any]:
            found = {}
            for name, each in kinds.items():
                latest = next(words)
                for n, kind in enumerate(each, 1):
                    value = _value_of(kind, words)
                    if n == latest:
                        found[name] = value()
            return found

        return read


def _parts(kind: Any) -> list[Any]:
    return [kind.underlying_float] * 2 if isinstance(kind, types.Complex) else list(kind)


def _can_be_shown(kind: Any) -> bool:
    is_tuple = isinstance(kind, types.BaseTuple) and all(map(_can_be_shown, kind))
    return is_tuple or isinstance(kind, _NUMBERS | types.Complex | types.Array)


def _value_of(kind: Any, words: Iterator[int]) -> Any:
    """A function that gives it, since the words of a slot that is not in use mean nothing."""
    if isinstance(kind, _NUMBERS):
        word = next(words)
        return lambda: np.array([word]).view(as_dtype(kind))[0].item()
    if isinstance(kind, types.Array):
        data, *axes = (next(words) for _ in range(1 + 2 * kind.ndim))
        dtype, shape = as_dtype(kind.dtype), tuple(axes[: kind.ndim])
        interface = {"version": 3, "data": (data or 1, True), "typestr": f"|V{dtype.itemsize}"}
        interface |= {"shape": shape, "strides": tuple(axes[kind.ndim :])}
        # A copy, which may outlive the launch.
        return lambda: np.array(SimpleNamespace(__array_interface__=interface)).view(dtype)
    parts = [_value_of(part, words) for part in _parts(kind)]
    if isinstance(kind, types.Complex):
        return lambda: complex(*(part() for part in parts))
    return lambda: tuple(part() for part in parts)


def _stop(lowering: Any, sig: Any, args: Any) -> None:
    if lowering.observer != NOBODY:
        return
    thread, variables = lowering.thread, lowering.variables
    site = lowering.site(Action.BREAKPOINT, read_variables=variables.reader())
    thread.post(Mailbox.site, site)
    lowering.post_payload(list(variables.words()))
    thread.call(LaunchRecord.calls_python, lowering.builder.ptrtoint(thread.mailbox, WORD))
    with lowering.builder.if_then(thread.must_stop(), likely=False):
        thread.abort(site)


BREAKPOINT = Builtin("breakpoint", returning(types.none), _stop)
