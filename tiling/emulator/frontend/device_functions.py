"""Calls from a kernel to the learner's own functions."""

import inspect
from typing import TYPE_CHECKING, Any

from numba import types
from numba.core import typing
from numba.core.typing.templates import signature
from numba.extending import models, register_model

from tiling.emulator.frontend.builtin import Builtin, one_of
from tiling.errors import CompileError

if TYPE_CHECKING:
    from tiling.emulator.frontend.unit import Unit

# Loops in a device function count as deeper than any loop of its caller.
_DEPTH_OF_A_CALL = 100


def declared_signatures(dispatcher: Any) -> list[Any]:
    """The signatures given to `jit`, if any: then there is no compiling for other types."""
    return [] if getattr(dispatcher, "_can_compile", True) else list(dispatcher.nopython_signatures)


class DeviceFunction(Builtin):
    def __init__(self, unit: "Unit", dispatcher: Any) -> None:
        self.unit = unit
        self.function = getattr(dispatcher, "py_func", dispatcher)
        self.declared = declared_signatures(dispatcher)
        self.parameters = inspect.signature(self.function)

        def typer(*args: Any, **kwargs: Any) -> Any:
            return self._signature(self.fold(args, kwargs))

        typer.__signature__ = self.parameters  # type: ignore[attr-defined]
        super().__init__(self.function.__name__, typer, self._call)

    def fold(self, args: Any, kwargs: Any) -> tuple[Any, ...]:
        """One type for each parameter, defaults and *args included."""
        resolve = self.unit.context.typing_context.resolve_value_type_prefer_literal
        return tuple(
            typing.fold_arguments(
                self.parameters,
                args,
                kwargs,
                lambda index, parameter, kind: kind,
                lambda index, parameter, default: resolve(default),
                lambda index, parameter, kinds: types.StarArgTuple([*map(types.unliteral, kinds)]),
            )
        )

    def _signature(self, given: tuple[Any, ...]) -> Any:
        if self.declared:
            chosen = one_of(*self.declared)(*given)
            return chosen and self._typed_signature(chosen.args, chosen.return_type)
        general = tuple(
            kind if isinstance(kind, types.StringLiteral) else types.unliteral(kind)
            for kind in given
        )
        try:
            return self._typed_signature(general)
        except CompileError:
            if general == given:
                raise
        return self._typed_signature(given)  # it may need a constant, for an array's shape

    def _typed_signature(self, arguments: tuple[Any, ...], returns: Any = None) -> Any:
        typed = self.unit.typed(self.function, arguments, returns)
        return signature(typed.return_type, *arguments).replace(pysig=self.parameters)

    def _call(self, lowering: Any, sig: Any, args: Any) -> Any:
        typed = self.unit.typed(self.function, sig.args)
        depth = lowering.depth + _DEPTH_OF_A_CALL
        status, result = self.unit.call(lowering.thread, typed, args, depth)
        with lowering.builder.if_then(status, likely=False):
            lowering.call_conv.return_exc(lowering.builder)
        return result


register_model(DeviceFunction)(models.OpaqueModel)
