"""The checker's verdict on a configuration, on a problem that is small enough to check."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tiling.checker import Finding, Report
from tiling.checker.checking import check_launch
from tiling.device.backends import choose_backend
from tiling.device.launching import run
from tiling.geometry import Extents, Plan
from tiling.harness.setups import Entrant, Setup
from tiling.problems import Instance, Problem, Size
from tiling.results.csv_files import Row
from tiling.results.sizes import named, parts_of, smallest
from tiling.source import outer_values

WHOLE_CHECK_CELLS = 30_000  # a product at n = 100
# In units of `_work`.
LARGEST_CHECK = 2.5e7  # a product at n = 277: about two seconds
LARGEST_RUN = 8e7  # at n = 400, without the checker
SMALLEST_EXTENT = 24
FEWEST_TERMS = 19
_REFUSALS = ("bad-launch", "unsupported-on-gpu")


def check_on(instance: Instance, entrant: Entrant, plan: Plan) -> tuple[Report, list[Finding]]:
    """The report, and those of its faults that count."""
    args = instance.copies()
    launch = entrant.launch(args, plan)
    output, expectation = args[instance.position], instance.expectation
    out = next((arg for arg in launch.args if _is_all_of(arg, output)), output)
    expected = expectation.values.reshape(out.shape)
    report = check_launch(launch, out, expected, expectation.rtol, expectation.atol)
    faults = report.faults
    if instance.has_start and report.results is not None:  # so a cell may be left as it is
        result = next(r for r, arg in zip(report.results, launch.args, strict=True) if arg is out)
        if instance.fault_in(result) is None:
            faults = [fault for fault in faults if fault.kind != "unwritten-output"]
    return report, faults


class Verifier:
    """With `ragged`, a smaller problem has a ragged edge. Otherwise it has the real one's."""

    def __init__(self, problem: Problem, ragged: bool) -> None:
        self._problem, self._ragged = problem, ragged
        self._at = lru_cache(maxsize=4)(problem.at)
        self._outline = cache(self._outline_at)

    def check(self, setup: Setup, real: Instance) -> Row:
        """The status, reason and verified columns."""
        size = self._smaller(setup, real, LARGEST_CHECK)
        row = self._check(setup, real, size)
        if row["status"] == "wrong" and size != real.size and _names_its_size(setup, real):
            return self._check(setup, real, real.size)
        return row

    def run(self, setup: Setup, real: Instance, verified: str) -> Row:
        """Compare the values of a plain launch too: it is other machine code than the checker's."""
        is_whole = _work(real) <= LARGEST_RUN or verified == self._where(real.size, real)
        instance = real if is_whole else self._at(self._smaller(setup, real, math.inf))
        args, where = instance.copies(), self._where(instance.size, real)
        launch = setup.entrant.launch(args, scaled_plan(setup, real, instance))
        run(launch, choose_backend("emulator"))
        if fault := instance.fault_in(args[instance.position]):
            return {"status": "wrong", "reason": f"wrong-value: {fault}. Found {where}."}
        return {} if where == verified else {"verified": f"{verified}, and its values {where}"}

    def _check(self, setup: Setup, real: Instance, size: Size) -> Row:
        instance, where = real if size == real.size else self._at(size), self._where(size, real)
        _, faults = check_on(instance, setup.entrant, scaled_plan(setup, real, instance))
        if not faults:
            return {"status": "ok", "verified": where}
        fault = faults[0]
        lines = f", line {' and '.join(map(str, fault.lines))}" if fault.lines else ""
        reason = f"{fault.kind}: {fault.title}{lines}. {fault.explanation} {fault.advice}".strip()
        if fault.kind in _REFUSALS:
            return {"status": "illegal", "reason": reason}
        return {"status": "wrong", "reason": f"{reason} Found {where}."}

    def _where(self, size: Size, real: Instance) -> str:
        if size == real.size:
            return "at full size"
        return f"on a smaller {'ragged ' * self._ragged}problem ({named(size)})"

    def _smaller(self, setup: Setup, real: Instance, most_work: float) -> Size:
        """The smallest size with whole blocks and an edge, unless that is `most_work` or more."""
        if sum(array.size for array in real.arrays) <= WHOLE_CHECK_CELLS:
            return real.size
        plan = setup.plan(real)
        wanted = [min(n, _ragged_extent(plan, axis)) for axis, n in enumerate(plan.extent)]
        period = 1 if self._ragged else period_of(plan)
        # A staging loop must go round twice, or a missing second barrier would not show.
        least = max(FEWEST_TERMS, min(plan.block) + 3 if len(plan.block) > 1 else 0)
        # A user's kernel need only handle square matrices, if the size is square.
        is_tuple = isinstance(real.size, tuple) or isinstance(setup.entrant.source, str)
        parts = real.parts if is_tuple else parts_of(real.size)

        def size_within(limits: list[int]) -> Size:
            cut = [
                min(n, most + (n - most) % period) for n, most in zip(parts, limits, strict=True)
            ]
            return real.size if tuple(cut) == parts else tuple(cut) if is_tuple else cut[0]

        def least_limit(limits_with: Callable[[int], list[int]], end: int) -> int:
            def is_enough(limit: int) -> bool:
                extent, work = self._outline(size_within(limits_with(limit)))
                spans = setup.entrant.shape_of(extent)[::-1]
                return work >= most_work or (bool(extent) and all(np.greater_equal(spans, wanted)))

            return smallest(range(min(least, end), end + 1), is_enough)

        limits = [least_limit(lambda n: [n] * len(parts), max(parts))] * len(parts)
        for at in range(len(parts) * is_tuple):
            limits[at] = least_limit(lambda n: [*limits[:at], n, *limits[at + 1 :]], limits[at])  # noqa: B023
        return size_within(limits)

    def _outline_at(self, size: Size) -> tuple[Extents, float]:
        try:
            instance = self._problem.at(size)
        except ValueError:  # it takes only some sizes
            return (), 0
        return instance.extent, _work(instance)


def hints(real: Instance, reason: str) -> str:
    """For a wrong kernel: what its problem may lack."""
    if "before it was cleared" in reason:
        return " If it should start at 0, give Output(..., start=0), or clear it in a recipe."
    is_reduction = real.has_start and any(a.size > real.output.size for a in real.arrays)
    hint = " The grid covers the output: for a thread per input cell, give the Problem covers=."
    return hint * (is_reduction and real.problem.covers is None)


def period_of(plan: Plan) -> int:
    """Sizes that differ by a multiple of this have the same edge, also for a kernel's own tiles."""
    return math.lcm(32, *plan.patch)


def scaled_plan(setup: Setup, real: Instance, small: Instance) -> Plan:
    """The same block and tile, with a grid that is too small or too large where the real one is."""
    plan = setup.plan(real)
    if small is real:
        return plan
    snug = replace(setup, grid=None).plan(small)
    grid = (
        max(1, min(given, needed - 1)) if given < enough else needed + (given > enough)
        for needed, given, enough in zip(snug.grid, plan.grid, plan.smallest_grid, strict=True)
    )
    return replace(snug, grid=tuple(grid))


def _work(instance: Instance) -> float:
    """About what a check costs, in multiply-adds."""
    return float(np.nan_to_num(instance.flops)) / 2 + 16 * sum(a.size for a in instance.arrays)


def _ragged_extent(real: Plan, axis: int) -> int:
    """Whole blocks, then one with a whole tile, a partial tile and idle threads."""
    patch, tile = real.patch[axis], real.tile[axis]
    # Where the grid must stride, two blocks still have to run beside each other.
    fewest = 2 if 1 < real.grid[axis] < real.smallest_grid[axis] else 1
    extent = max(fewest, SMALLEST_EXTENT // patch) * patch + tile + 1
    return extent + (extent % patch == 0)


def _names_its_size(setup: Setup, real: Instance) -> bool:
    """A kernel with `N = 512` built in is wrong at any other size, through no fault of its own."""
    function = setup.entrant.launch(real.copies(), setup.plan(real)).kernel.py_func
    values = [*function.__code__.co_consts, *outer_values(function).values()]
    return any(isinstance(value, int) and value in real.parts for value in values)


def _is_all_of(arg: Any, output: np.ndarray) -> bool:
    """A recipe may pass c.ravel()."""
    is_like = isinstance(arg, np.ndarray) and arg.size == output.size and arg.flags.c_contiguous
    return is_like and np.may_share_memory(arg, output)
