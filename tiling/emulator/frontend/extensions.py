"""Find the methods and attributes that a program has added to Numba's types."""

import sys
from collections.abc import Iterator
from typing import Any

_REGISTRIES = ("numba.cuda.typing.templates", "numba.core.typing.templates")


def registries() -> list[Any]:
    """Where `@overload` and its kin record their work. numba-cuda has a place of its own."""
    return [sys.modules[home].builtin_registry for home in _REGISTRIES if home in sys.modules]


def added_attributes() -> Iterator[tuple[str, Any]]:
    """Each name under `@overload_method` or `@overload_attribute`, with its type or type class."""
    for registry in registries():
        for template in registry.attributes:
            chooser = getattr(template, "_overload_func", None)
            if chooser and not str(chooser.__module__).startswith("numba."):
                yield template._attr, template.key
