"""What a sweep can run: the kit's kernel, a learner's, or a function that makes a launch."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tiling.emulator.program import python_function
from tiling.geometry import Pair, Plan
from tiling.harness.arguments import list_kernels
from tiling.harness.jobs import Launch
from tiling.harness.loading import resolve
from tiling.kernels import KernelDescription, find_kernel

# Given a, b, c and a plan, returns the parts of a Launch.
Recipe = Callable[[Any, Any, Any, Plan], Any]

_HOW = "def recipe(a, b, c, plan): return kernel, plan.grid, plan.block, (a, b, c)"
_EXTENTS = ("m", "k", "n", "size")


class RecipeError(TypeError):
    """A recipe returned something other than a launch."""


@dataclass(frozen=True)
class Entrant:
    """A kernel in a sweep. An option that it lacks keeps its default, as (x, y)."""

    name: str
    recipe: Recipe
    source: Any  # what decides its behaviour
    options: tuple[str, ...] = ("block", "tile", "grid")
    block: Pair = (16, 16)
    tile: Pair = (1, 1)
    x_along_rows: bool = False

    @property
    def is_ours(self) -> bool:
        return isinstance(self.source, str)

    def launch(self, a: Any, b: Any, c: Any, layout: Plan) -> Launch:
        parts = self.recipe(a, b, c, layout)
        is_launch = isinstance(parts, tuple) and len(parts) in (4, 5)
        if not is_launch or not isinstance(parts[3], tuple | list):
            raise RecipeError(f"{self.name} must return (kernel, grid, block, args), as in: {_HOW}")
        return Launch(*parts)._replace(args=tuple(parts[3]))


def read_entrants(kernels: Any) -> list[Entrant]:
    """From one kernel, a list, or a mapping from the names that the rows should bear."""
    if hasattr(kernels, "items"):
        entrants = [replace(_entrant(kernel), name=str(name)) for name, kernel in kernels.items()]
    else:
        entrants = list(map(_entrant, dict.fromkeys(list_kernels(kernels))))
    names = [" ".join(entrant.name.split()) for entrant in entrants]
    if not names:
        raise ValueError("There is no kernel to sweep. Give one, as in kernels=['tile'].")
    if len(set(names)) < len(names) or not all(names):
        raise ValueError(
            f"The kernels' names ({', '.join(names)}) must tell them apart. Rename one, or give "
            "a dict, as in kernels={'old': first, 'new': second}."
        )
    return entrants


def _entrant(given: Any) -> Entrant:
    if isinstance(given, str):
        given = resolve(given)
    if isinstance(given, str):
        given = find_kernel(given)
    if isinstance(given, KernelDescription):
        return _from_ladder(given)
    if hasattr(given, "py_func"):
        return _from_kernel(given)
    name = getattr(given, "__name__", type(given).__name__)
    try:
        inspect.signature(given).bind("a", "b", "c", "plan")
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} is neither a kernel nor a recipe. Put @cuda.jit above a kernel, "
            f"or write: {_HOW}"
        ) from None
    return Entrant(name, given, given)


def _from_ladder(rung: KernelDescription) -> Entrant:
    def recipe(a: Any, b: Any, c: Any, layout: Plan) -> Launch:
        grid = None if layout.grid == layout.smallest_grid else layout.grid
        setup = rung.configure(c.shape, c.dtype, layout.block, layout.tile, grid)
        return Launch(setup.kernel, setup.grid, setup.block, setup.args(a, b, c))

    return Entrant(
        rung.name, recipe, rung.name, rung.options, rung.block, rung.tile, rung.x_along_rows
    )


def _from_kernel(kernel: Any) -> Entrant:
    """After a, b and c come the tile's width and height, and any extents, known by their names."""
    function = python_function(kernel)
    names = [name.lower() for name in inspect.signature(function).parameters]
    widths = [name for name in names[3:] if name not in _EXTENTS]
    if len(names) < 3 or len(widths) > 2:
        raise TypeError(
            f"A sweep cannot tell what to pass to {function.__name__}({', '.join(names)}). "
            "It knows (a, b, c) and (a, b, c, tile_width[, tile_height]). "
            f"For others, sweep a recipe: {_HOW}"
        )
    if widths and any(word in widths[0] for word in ("height", "row")):
        widths.reverse()

    def recipe(a: Any, b: Any, c: Any, layout: Plan) -> Launch:
        if len(widths) == 1 and layout.tile[0] != layout.tile[1]:
            raise ValueError(f"{function.__name__} takes one tile width, so its tiles are square.")
        values = dict(zip(_EXTENTS, (*a.shape, c.shape[1], c.shape[1]), strict=True))
        values.update(zip(widths, layout.tile, strict=False))
        return Launch(kernel, layout.grid, layout.block, (a, b, c, *map(values.get, names[3:])))

    options = ("block", "tile", "grid") if widths else ("block", "grid")
    return Entrant(function.__name__, recipe, kernel, options)
