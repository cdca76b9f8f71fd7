"""Functions under `@overload` or `@register_jitable`, compiled like device functions."""

import inspect
import sys
from typing import TYPE_CHECKING, Any

from numba import types
from numba.extending import models, register_model

from tiling.emulator.frontend.builtin import Builtin

if TYPE_CHECKING:
    from tiling.emulator.frontend.unit import Unit

_REGISTRIES = ("numba.cuda.typing.templates", "numba.core.typing.templates")
_TARGETS = ("cuda", "gpu", "generic")  # a GPU takes the most specific


def choosers_of(function: Any) -> list[Any]:
    """The functions that, given argument types, give an implementation of `function`."""
    if not inspect.isfunction(function) or function.__module__ in (None, "numba.misc.special"):
        return []
    templates = [
        template
        for home in _REGISTRIES
        if home in sys.modules
        for value, kind in sys.modules[home].builtin_registry.globals
        if value is function and not function.__module__.startswith("numpy")
        for template in getattr(kind, "templates", ())
        if hasattr(template, "_overload_func")
    ]
    return [
        template._overload_func
        for target in _TARGETS
        for template in templates
        if template.metadata.get("target", "generic") == target
    ]


class Overloaded(Builtin):
    def __init__(self, unit: "Unit", function: Any) -> None:
        choosers, chosen = choosers_of(function), {}

        def typer(*args: Any, **kwargs: Any) -> Any:
            general = {name: types.unliteral(kind) for name, kind in kwargs.items()}
            for choose in choosers:
                implementation = choose(*map(types.unliteral, args), **general)
                if inspect.isfunction(implementation):
                    callee = unit.device_function(implementation)
                    sig = callee.typer(*args, **kwargs)
                    chosen[sig.args] = callee
                    return sig
            return None

        def generate(lowering: Any, sig: Any, args: Any) -> Any:
            return chosen[sig.args].generate(lowering, sig, args)

        super().__init__(function.__name__, typer, generate)


register_model(Overloaded)(models.OpaqueModel)
