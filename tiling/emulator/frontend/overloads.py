"""Functions under `@overload` or `@register_jitable`, compiled like device functions."""

import functools
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numba import types
from numba.core import errors
from numba.extending import models, register_model

from tiling.emulator.frontend.builtin import Builtin
from tiling.emulator.frontend.extensions import registries
from tiling.emulator.frontend.numba_errors import typing_errors

if TYPE_CHECKING:
    from tiling.emulator.frontend.unit import Unit

_TARGETS = ("cuda", "gpu", "generic")  # a GPU takes the most specific


def templates_of(function: Any) -> list[Any]:
    """Each has an `_overload_func`, which gives an implementation for some argument types."""
    if not inspect.isfunction(function) or function.__module__ in (None, "numba.misc.special"):
        return []
    templates = [
        template
        for registry in registries()
        for value, kind in registry.globals
        if value is function and not function.__module__.startswith("numpy")
        for template in getattr(kind, "templates", ())
        if hasattr(template, "_overload_func")
    ]
    return [
        template
        for target in _TARGETS
        for template in templates
        if template.metadata.get("target", "generic") == target
    ]


def _choices(templates: list[Any], args: Any, kwargs: Any) -> Iterator[tuple[Any, bool]]:
    """What each template gives, in Numba's order, and whether it was shown the constants."""
    refusal = None
    for template in templates:
        for sees_constants in (template.prefer_literal, not template.prefer_literal):
            shown = (lambda kind: kind) if sees_constants else types.unliteral
            named = {name: shown(kind) for name, kind in kwargs.items()}
            try:
                yield template._overload_func(*map(shown, args), **named), sees_constants
            except tuple(typing_errors()) as error:
                refusal = error
    if refusal:
        raise errors.TypingError(str(refusal))


class Overloaded(Builtin):
    def __init__(self, unit: "Unit", function: Any) -> None:
        templates, chosen = templates_of(function), {}

        def typer(*args: Any, **kwargs: Any) -> Any:
            for implementation, sees_constants in _choices(templates, args, kwargs):
                if inspect.isfunction(implementation):
                    callee = unit.device_function(implementation)
                    sig = own = callee.typer(*args, **kwargs)
                    if sees_constants:  # another constant may choose other code
                        sig = own.replace(args=callee.fold(args, kwargs))
                    chosen[sig.args] = callee, own
                    return sig
            return None

        def generate(lowering: Any, sig: Any, args: Any) -> Any:
            callee, own = chosen[sig.args]
            cast = functools.partial(lowering.context.cast, lowering.builder)
            return callee.generate(lowering, own, list(map(cast, args, sig.args, own.args)))

        super().__init__(function.__name__, typer, generate)


register_model(Overloaded)(models.OpaqueModel)
