"""Work out what to pass to a kernel that comes without a recipe.

Its code shows which parameters are arrays, and whether they are flat. The rest is found by trial:
each way of giving it extents, tile widths, a block and a direction for x is checked on a small
problem. A kernel that is right in no way is blamed only if it is plain which way was meant.
"""

import dis
import inspect
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np

from tiling.checker.shadow import SHADOW
from tiling.emulator.frontend.signatures import array_parameters
from tiling.emulator.program import Program, program_for
from tiling.errors import TilingError
from tiling.geometry import USUAL_BLOCKS, Plan, cover
from tiling.harness.setups import HOW_TO_WRITE_A_RECIPE, Entrant, Walk
from tiling.harness.verification import check_on
from tiling.launches import MAX_THREADS_PER_BLOCK, Launch, python_function
from tiling.problems import Instance, Size
from tiling.source import is_c

MOST_TRIALS = 150
WIDEST_TRIED = 32  # of a block with several axes: a wider one needs too large a problem
CLEAR_LEAD = 0.25  # in shares of the output's cells
_ANY_SIZE = 2**31
_TILE_NAME = re.compile(r"tile|coarse|per_?thread")
_EXTENT_NAME = re.compile(r"^(.|n.|.*(width|height|size|len|dim|row|col|num|count|side).*)$")
_ALONG_ROWS, _ALONG_COLUMNS = re.compile("row|height"), re.compile("col|width")
_TILE_ROLES = ("tile.x", "tile.y", "tile.z")


@dataclass(frozen=True)
class Binding:
    """A recipe for one kernel."""

    kernel: Any
    # By parameter: a position among the problem's arguments, or a role such as "m" or "tile.x".
    given: dict[str, int | str]
    flat: frozenset[str]  # the parameters that take their arrays flattened
    axes: dict[str, tuple[int, int]]  # for each extent, an argument and an axis that long

    @property
    def roles(self) -> list[str]:
        return [role for role in self.given.values() if isinstance(role, str)]

    @property
    def tiles(self) -> int:
        return sum(role in _TILE_ROLES for role in self.roles)

    def __call__(self, *args_and_plan: Any) -> Launch:
        *args, plan = args_and_plan
        if self.tiles == 1 and len(set(plan.tile)) > 1:
            name = self.kernel.py_func.__name__
            raise ValueError(f"{name} takes one tile width, so its tiles are square.")

        def value(name: str, source: int | str) -> Any:
            if isinstance(source, int):
                return args[source].ravel() if name in self.flat else args[source]
            if source in _TILE_ROLES:
                return plan.tile[_TILE_ROLES.index(source)]
            position, axis = self.axes[source]
            return args[position].shape[axis]

        values = tuple(map(value, self.given, self.given.values()))
        return Launch(self.kernel, plan.grid, plan.block, values)

    def spelt(self, names: Sequence[str], as_code: bool = False) -> dict[str, str]:
        """Each parameter's value, given the names of the problem's arguments."""

        def text(name: str, source: int | str) -> str:
            if isinstance(source, int):
                return names[source] + ".ravel()" * (name in self.flat)
            if source in _TILE_ROLES:
                return f"plan.tile[{_TILE_ROLES.index(source)}]" if as_code else source
            position, axis = self.axes[source]
            return f"{names[position]}.shape[{axis}]" if as_code else source

        return {name: text(name, source) for name, source in self.given.items()}


def bind(kernel: Any, sample: Instance, largest: Size, blocks: Sequence[Any]) -> Entrant:
    """For sizes like `largest`. `sample` is a small instance, and `blocks` are the user's."""
    entrant, is_right = _best(kernel, sample, largest, blocks)
    binding, names = entrant.recipe, sample.problem.size_names
    extents = [name for name, role in binding.given.items() if role in binding.axes]
    lacks_extents = isinstance(largest, tuple) and 0 < len(extents) < len(names)
    if not is_right and lacks_extents and (binding.flat or _suits_squares(kernel, sample, blocks)):
        return replace(
            entrant,
            binding="",
            doubt=f"{entrant.name} takes only {' and '.join(extents)}, so it needs "
            f"{' = '.join(names)}. For this size, give it a parameter for each.",
        )
    return entrant


def _suits_squares(kernel: Any, sample: Instance, blocks: Sequence[Any]) -> bool:
    entrant, _ = _best(kernel, sample, _ANY_SIZE, blocks)
    return _score(entrant, sample, _ANY_SIZE, overhang=0) == math.inf


def _best(kernel: Any, sample: Instance, size: Size, blocks: Sequence[Any]) -> tuple[Entrant, bool]:
    """The likeliest way to launch it, and whether that was seen to be right."""
    binding, program = _bind_arrays(kernel, sample, size)
    candidates = list(islice(_candidates(binding, program, sample, size, blocks), MOST_TRIALS))
    if program and any(array.is_dynamic for array in program.layout.shared.arrays):
        doubt = "It is unclear how many bytes of dynamic shared memory it needs."
        return _doubted(candidates[0], sample, doubt, ", shared_bytes"), False
    if program is None or len(candidates) == 1:
        return candidates[0], False  # the checker will say why it does not compile

    scores = []
    for candidate in candidates:
        scores.append(_score(candidate, sample, size, overhang=3))
        if scores[-1] == math.inf:
            return candidate, True
    ranked = sorted(  # among equals, a block that the kernel itself suggests is the likelier
        zip(scores, candidates, strict=True),
        key=lambda pair: (-pair[0], pair[1].block in USUAL_BLOCKS.values()),
    )
    for _, candidate in ranked:  # a kernel may lack its edge guards on purpose
        if _score(candidate, sample, size, overhang=0) == math.inf:
            return candidate, True

    (score, best), roles = ranked[0], ranked[0][1].recipe.roles
    rival = max((other for other, each in ranked if each.recipe.roles != roles), default=-math.inf)
    scalars = [name for name, source in binding.given.items() if isinstance(source, str)]
    lowered = [name.lower() for name in scalars]
    are_lengths = all(_TILE_NAME.search(name) or _EXTENT_NAME.match(name) for name in lowered)
    if score >= rival + CLEAR_LEAD and (are_lengths or score > 1 + CLEAR_LEAD):
        return best, False
    if all(
        name in (*binding.axes, *sample.problem.size_names, "size") or "tile" in name
        for name in lowered
    ):
        return next(
            each for _, each in ranked if each.recipe.roles == candidates[0].recipe.roles
        ), False
    doubt = (
        f"It is unclear what to pass for {', '.join(scalars)}. No way that was tried gives the "
        "right values, so the kernel may be wrong too."
    )
    return _doubted(best, sample, doubt), False


def _doubted(entrant: Entrant, sample: Instance, doubt: str, more: str = "") -> Entrant:
    values = entrant.recipe.spelt(sample.names, as_code=True).values()
    line = HOW_TO_WRITE_A_RECIPE.format(", ".join(sample.names), entrant.name, ", ".join(values))
    advice = f"To settle it, correct this recipe and pass it in the kernel's place: {line}{more}"
    return replace(entrant, binding="", doubt=f"{doubt} {advice}")


def _bind_arrays(kernel: Any, sample: Instance, size: Size) -> tuple[Binding, Program | None]:
    """Every parameter that is left over gets some extent, so that the kernel can be compiled."""
    function = python_function(kernel)
    parameters = list(inspect.signature(function).parameters)
    uses: dict[str, Any] = {}
    with suppress(TilingError):
        uses = kernel.array_uses if is_c(kernel) else array_parameters(function)
    arrays = [n for n, arg in enumerate(sample.args) if isinstance(arg, np.ndarray)]
    others = [n for n in range(len(sample.args)) if n not in arrays]

    given: dict[str, int | str] = dict(zip(parameters, range(len(sample.args)), strict=False))
    if len(uses) == len(arrays):
        written = [name for name, use in uses.items() if use.is_written]
        if len(written) == 1:  # wherever it stands, that is the output
            arrays.remove(sample.position)
            arrays.insert(list(uses).index(written[0]), sample.position)
        scalars = (name for name in parameters if name not in uses)
        given = dict([*zip(uses, arrays, strict=True), *zip(scalars, others, strict=False)])
    axes = _extents(sample, size)
    left_over = [name for name in parameters if name not in given]
    if len(given) < len(sample.args) or any(name in uses or not axes for name in left_over):
        names, listed = ", ".join(sample.names), ", ".join(parameters)
        raise TypeError(
            f"{function.__name__}({listed}) does not fit the problem's arguments, "
            f"({names}). For another job, give a tiling.Problem as problem=. For this one, pass a "
            f"recipe: {HOW_TO_WRITE_A_RECIPE.format(names, function.__name__, listed)}"
        )
    given = {name: given[name] if name in given else next(iter(axes)) for name in parameters}

    sources = {name: source for name, source in given.items() if isinstance(source, int)}
    wide = {name for name, source in sources.items() if np.ndim(sample.args[source]) > 1}
    seem_flat = {name for name in wide if name in uses and uses[name].axes == 1}
    bindings = [Binding(kernel, given, frozenset(flat), axes) for flat in (seem_flat, (), wide)]
    for binding in bindings:  # an index can be a tuple in disguise, as in a[cuda.grid(2)]
        with suppress(TilingError, TypeError):
            args = binding(*sample.args, Plan((), (), (), ())).args
            return binding, program_for(kernel, args, SHADOW)
    return bindings[0], None


def _extents(sample: Instance, size: Size) -> dict[str, tuple[int, int]]:
    """Each part of a size by name, with an argument and an axis that are so long."""
    probe, names = sample, sample.problem.size_names
    with suppress(ValueError):
        probe = sample.problem.at(_probe_size(size, 8, 0))
    if isinstance(size, int):
        names = ("n",)
    lengths = {
        length: (position, axis)
        for position, arg in reversed(list(enumerate(probe.args)))
        for axis, length in enumerate(getattr(arg, "shape", ()))
    }
    parts = zip(names or (f"size[{n}]" for n in range(len(probe.parts))), probe.parts, strict=False)
    return {name: lengths[part] for name, part in parts if part in lengths}


def _candidates(
    binding: Binding, program: Program | None, sample: Instance, size: Size, blocks: Sequence[Any]
) -> Iterator[Entrant]:
    """The likeliest first."""
    axes = len(sample.extent)
    walks: list[Walk] = ["last"]
    if axes > 1 and program and program.layout.axes_used() == 1:
        axes, walks = 1, ["all"]
    elif axes > 1 and (isinstance(size, tuple) or not sample.problem.size_names):
        walks.append("first")

    # A kernel that stages tiles usually needs a block as large as they are.
    shared = [array.shape for array in program.layout.shared.arrays] if program else []
    widths = [min(shape) if axes > 1 else math.prod(shape) for shape in shared if all(shape)]
    own = [(width,) * axes for width in widths] + [shape[::-1] for shape in shared if all(shape)]
    theirs = [(b,) * axes if isinstance(b, int) else tuple(b) for b in blocks[:2] if b is not None]
    tried = [
        block
        for block in dict.fromkeys([USUAL_BLOCKS[axes], *own, *theirs * bool(binding.roles)])
        if len(block) == axes
        and math.prod(block) <= MAX_THREADS_PER_BLOCK
        and (axes == 1 or max(block) <= WIDEST_TRIED)
    ]
    name, steps = binding.kernel.py_func.__name__, dis.get_instructions(binding.kernel.py_func)
    read = re.findall(r"\w+", " ".join(step.argrepr for step in steps if "LOAD" in step.opname))
    for roles, block, walk in product(_assignments(binding, axes), tried, walks):
        recipe = replace(binding, given=binding.given | roles)
        options = ("block", "tile", "grid") if recipe.tiles else ("block", "grid")
        values = recipe.spelt(sample.names).items()
        facts = [
            f"{each} = {value}" if each in read else f"{each} unused" for each, value in values
        ]
        facts += {"last": [], "first": ["x walks the rows"], "all": ["a 1-D grid"]}[walk]
        yield Entrant(
            name, recipe, binding.kernel, block, (1,) * axes, options, walk, ", ".join(facts)
        )


def _assignments(binding: Binding, axes: int) -> list[dict[str, int | str]]:
    """The roles that the left-over parameters may have. Those that their names suggest lead."""
    scalars = [name for name, source in binding.given.items() if isinstance(source, str)]
    extents, tiles = list(binding.axes), list(_TILE_ROLES[:axes])
    unnamed = [name for name in scalars if name.lower() not in ("m", "k", "n", "size")]

    def choices(name: str) -> list[str]:
        along_rows = bool(_ALONG_ROWS.search(name))
        widths = tiles[::-1] if along_rows else tiles
        if _TILE_NAME.search(name):
            return widths
        fitting = extents[:-1] if along_rows else extents[1:] if _ALONG_COLUMNS.search(name) else []
        lengths = fitting if len(scalars) > len(extents) > 1 and fitting else extents
        may_be_tile = len(unnamed) <= axes and name in map(str.lower, unnamed)
        return widths * may_be_tile + sorted(lengths, key=lambda role: role != name)

    def is_sound(roles: tuple[str, ...]) -> bool:
        widths = sorted(role for role in roles if role in tiles)
        lengths = [role for role in roles if role in extents]
        return widths in ([], tiles[:1], tiles) and len(set(lengths)) == min(
            len(lengths), len(extents)
        )

    possible = islice(product(*(choices(name.lower()) for name in scalars)), 100 * MOST_TRIALS)
    found = list(filter(is_sound, possible)) or [tuple(binding.roles)]
    return [dict(zip(scalars, roles, strict=True)) for roles in found]


def _probe_size(size: Size, span: int, overhang: int) -> Size:
    """Several blocks along each axis, and in a tuple no two parts alike."""
    if isinstance(size, int):
        return min(size, 3 * span - overhang)
    return tuple(blocks * span - overhang for blocks in (2, 1, 3, *range(4, 20))[: len(size)])


def _score(candidate: Entrant, sample: Instance, size: Size, overhang: int) -> float:
    """Infinity if it is right. Otherwise the shares of cells that are written, and right, added."""
    axes, tiles = len(candidate.block), candidate.recipe.tiles
    tile = (2,) * axes if tiles == 1 else (2, 1, 1)[:axes] if tiles else candidate.tile
    span = 16 if candidate.walk == "all" else math.lcm(8, *np.multiply(candidate.block, tile))
    try:
        instance = sample.problem.at(_probe_size(size, span, overhang))
        plan = cover(candidate.shape_of(instance.extent), candidate.block, tile)
        report, faults = check_on(instance, candidate, plan)
    except (ValueError, TilingError):
        return 0
    if (coverage := report.coverage.get(report.out or "")) is None or coverage.wrong is None:
        return 0
    # A tile as large as the whole output can give right values too, from one thread.
    writers = len(np.unique(coverage.block * MAX_THREADS_PER_BLOCK + coverage.thread))
    if (
        axes > 1
        and candidate.recipe.roles
        and 4 * writers * math.prod(tile) < coverage.written.sum()
    ):
        return 0
    if not faults:
        return math.inf
    return float(coverage.written.mean() + (coverage.written & ~coverage.wrong).mean())
