"""From the arguments of `bench` and `sweep` to the configurations that they run."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

from numpy.typing import DTypeLike

from tiling.geometry import USUAL_BLOCKS, Extents, Plan, read_widths
from tiling.harness import matmul_problem
from tiling.harness.binding import bind
from tiling.harness.setups import HOW_TO_WRITE_A_RECIPE, Entrant, Setup
from tiling.kernels import KERNELS, KernelDescription, find_kernel
from tiling.ladder import read_dtype
from tiling.launches import Launch
from tiling.problems import Instance, Problem, Size
from tiling.results.sizes import halvings
from tiling.scripts.loading import resolve
from tiling.source import is_c

OPTIONS = ("block", "tile", "grid")


def read_problem(problem: Any, dtype: DTypeLike | None, reference: Any = None) -> Problem:
    if problem is None:
        dtype = read_dtype("float32" if dtype is None else dtype)
        if reference is None:
            return matmul_problem.matrix_product(dtype)
        if not callable(reference):
            raise TypeError("reference must be a function of a and b, as in lambda a, b: a.T.")
        return matmul_problem.of_two_matrices(reference, dtype)
    if dtype is not None or reference is not None:
        raise ValueError("A problem brings its own dtype and reference. Leave those two out.")
    found = resolve(problem) if isinstance(problem, str) else problem
    if not isinstance(found, Problem):
        raise TypeError(
            f"problem={problem!r:.80} is not a tiling.Problem(arguments, reference), nor the "
            "name of one, as in mine.py:blurring."
        )
    # Whoever reads a table takes this name to mean 2n^3 operations at size n.
    return replace(found, name="custom matmul") if found.name == matmul_problem.NAME else found


def sample_of(problem: Problem, size: Size) -> Instance:
    """The problem in miniature. Raises whatever is wrong with its definition."""
    for smaller in halvings(size, 8)[:-1]:
        with suppress(ValueError):  # it may take only some sizes
            sample = problem.at(smaller)
            break
    else:
        sample = problem.at(size)
    sample.extent, sample.flops, sample.expectation  # noqa: B018
    return sample


def read_kernels(kernels: Any, taken: Iterable[str] = ()) -> dict[str, Any]:
    """From one, a list, or a mapping from the names that the rows should bear."""
    if hasattr(kernels, "items"):
        names, found = list(map(str, kernels)), list(map(_find, kernels.values()))
    else:
        listed = (KERNELS if one == "all" else [one] for one in as_list(kernels))
        given = list(dict.fromkeys(each for several in listed for each in several))
        found = list(map(_find, given))
        short = list(map(_name_of, found))
        names = [
            each if isinstance(each, str) and [*short, *taken].count(name) > 1 else name
            for each, name in zip(given, short, strict=True)
        ]
    tidy = [*taken, *(" ".join(name.split()) for name in names)]
    if len(set(tidy)) < len(tidy) or not all(tidy):
        raise ValueError(
            f"The names ({', '.join(tidy)}) must tell the rows apart. Rename a kernel, or give a "
            "dict, as in kernels={'old': first, 'new': second}."
        )
    return dict(zip(names, found, strict=True))


def varied(kernels: dict[str, Any], defines: Mapping[str, Any]) -> dict[str, Any]:
    """Each CUDA C kernel, once for every combination of the values."""
    if not any(map(is_c, kernels.values())):
        raise ValueError(
            "defines are for CUDA C kernels. Give one, as in kernels=['mine.cu:name']."
        )
    if empty := [name for name, values in defines.items() if not as_list(values)]:
        raise ValueError(f"defines gives {empty[0]} no value. List some, as in [8, 16].")
    variants = {}
    for name, kernel in kernels.items():
        if not is_c(kernel):
            variants[name] = kernel
            continue
        for values in product(*map(as_list, defines.values())):
            chosen = dict(zip(defines, values, strict=True))
            label = " ".join(f"{each}={value}" for each, value in chosen.items())
            variants[f"{name} {label}"] = kernel.with_values(**chosen)
    return variants


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def line_up(
    problem: Problem, sizes: Sequence[Size], kernels: dict[str, Any], **widths: list[Any]
) -> list[Setup]:
    """Each kernel at each size, with every block, tile and grid that it takes. None is its own."""
    for option, listed in widths.items():
        if not listed:
            raise ValueError(f"{option}s is empty. Give some widths, as in [8, 16, (32, 8)].")
        for each in listed:
            if each is not None:
                read_widths(option, each, len(as_list(each)) or 1)

    def kind_of(size: Size) -> int:
        return len(size) if isinstance(size, tuple) else 0

    @cache
    def entrants(kind: int) -> list[Entrant]:
        alike = [size for size in sizes if kind_of(size) == kind]
        sample, blocks = sample_of(problem, alike[0]), widths["block"]
        return [
            replace(_entrant(kernel, sample, alike[-1], blocks), name=name)
            for name, kernel in kernels.items()
        ]

    return [
        setup
        for size in sizes
        for each in entrants(kind_of(size))
        for setup in configurations(size, each, widths)
    ]


def configurations(size: Size, entrant: Entrant, widths: dict[str, Any]) -> list[Setup]:
    def choices(option: str) -> list[Any]:
        own: Extents | None = getattr(entrant, option, None)
        listed = widths[option] if option in entrant.options else [None]
        read = (own if w is None else read_widths(option, w, len(entrant.block)) for w in listed)
        return list(dict.fromkeys(read))

    return [Setup(size, entrant, *each) for each in product(*map(choices, OPTIONS))]


def _find(given: Any) -> Any:
    found = resolve(given) if isinstance(given, str) else given
    return find_kernel(found) if isinstance(found, str) else found


def _name_of(kernel: Any) -> str:
    if isinstance(kernel, KernelDescription):
        return kernel.name
    if is_c(kernel) and kernel.request.name:  # a template may not compile as it is
        return str(kernel.request.name)
    return getattr(getattr(kernel, "py_func", kernel), "__name__", type(kernel).__name__)


def _entrant(given: Any, sample: Instance, largest: Size, blocks: list[Any]) -> Entrant:
    if isinstance(given, KernelDescription):
        return _from_ladder(given, sample)
    if hasattr(given, "py_func"):
        return bind(given, sample, largest, blocks)
    try:
        inspect.signature(given).bind(*sample.names, "plan")
    except (TypeError, ValueError):
        names = ", ".join(sample.names)
        raise TypeError(
            f"{_name_of(given)} is neither a kernel nor a recipe. Put @cuda.jit above a kernel, "
            f"or write: {HOW_TO_WRITE_A_RECIPE.format(names, 'kernel', names)}"
        ) from None
    axes = len(sample.extent)
    return Entrant(_name_of(given), given, given, USUAL_BLOCKS[axes], (1,) * axes)


def _from_ladder(rung: KernelDescription, sample: Instance) -> Entrant:
    if [getattr(arg, "ndim", 0) for arg in sample.args] != [2, 2, 2]:
        raise ValueError(
            f"The kit's {rung.name!r} kernel multiplies matrices. For this problem, name kernels "
            "of your own, as in kernels=[mine]."
        )

    def recipe(a: Any, b: Any, c: Any, plan: Plan) -> Launch:
        grid = None if plan.grid == plan.smallest_grid else plan.grid
        setup = rung.configure(c.shape, c.dtype, plan.block, plan.tile, grid)
        return setup.launch(a, b, c)

    walk: Any = "first" if rung.x_along_rows else "last"
    return Entrant(rung.name, recipe, rung.name, rung.block, rung.tile, rung.options, walk)
