"""Check a configuration for faults, on a problem small enough for the checker."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiling.checker import check
from tiling.device.backends import choose_backend
from tiling.geometry import Plan, plan
from tiling.harness.columns import Row
from tiling.harness.jobs import Launch, bind_launch
from tiling.harness.sweeping.configurations import Configuration
from tiling.harness.verification import Problem, Reference

Extents = tuple[int, int, int]  # rows, terms, cols

LARGEST_WHOLE_CHECK = 100
LARGEST_SQUARE_CHECK = 277  # about two seconds; a prime, so that no block divides it
SMALLEST_EXTENT = 24
FEWEST_TERMS = 19
_REFUSALS = ("bad-launch", "unsupported-on-gpu")


@dataclass(frozen=True)
class Verifier:
    dtype: np.dtype
    reference: Reference
    ragged: bool

    def verify(self, setup: Configuration) -> Row:
        """The status, reason and verified columns."""
        extents = self._extents(setup)
        is_long = math.prod(extents) > LARGEST_SQUARE_CHECK**3 and self.reference is np.matmul
        if not (is_long and self.ragged):
            return self._check(setup, extents)
        # So wide a block leaves the checker no room for a second one. A plain run has room.
        row = self._check(setup, (min(setup.size, LARGEST_SQUARE_CHECK),) * 3)
        if row["status"] != "ok":
            return row
        problem, c, parts = self._prepare(setup, extents)
        bind_launch(choose_backend("emulator"), parts)()
        where = self._describe(setup, extents)
        if fault := problem.fault_in(c):
            return {"status": "wrong", "reason": f"wrong-value: {fault}. Found {where}."}
        return row | {"verified": f"{row['verified']}, and its values {where}"}

    def _extents(self, setup: Configuration) -> Extents:
        size, real = setup.size, setup.plan()
        if size <= LARGEST_WHOLE_CHECK:
            return size, size, size
        if not self.ragged:
            period = math.lcm(*real.patch)
            side = size if size % period else min(size, period * max(2, SMALLEST_EXTENT // period))
            return side, side, side
        cols, rows = (min(size, _ragged_extent(real, axis)) for axis in range(2))
        # A learner's kernel need only handle square matrices, and may stage tiles of any depth.
        if not setup.entrant.is_ours or self.reference is not np.matmul:
            side = max(rows, cols)
            return side, side, side
        # A staging loop must go round twice, or a missing second barrier would not show.
        terms = max(FEWEST_TERMS, min(setup.block) + 3)
        return (cols, terms, rows) if setup.entrant.x_along_rows else (rows, terms, cols)

    def _prepare(self, setup: Configuration, extents: Extents) -> tuple[Problem, Any, Launch]:
        problem = Problem.random(extents, self.dtype, self.reference)
        c = problem.poisoned_output()
        layout = setup.plan() if min(extents) == setup.size else _scaled_down(setup, c.shape)
        return problem, c, setup.entrant.launch(problem.a, problem.b, c, layout)

    def _describe(self, setup: Configuration, extents: Extents) -> str:
        if min(extents) == setup.size:
            return "at full size"
        rows, terms, cols = extents
        kind = "smaller ragged" if self.ragged else "smaller"
        return f"on a {kind} problem ({rows} x {terms} by {terms} x {cols})"

    def _check(self, setup: Configuration, extents: Extents) -> Row:
        problem, c, (kernel, grid, block, args, shared_bytes) = self._prepare(setup, extents)
        out = next((arg for arg in args if _is_all_of(arg, c)), c)
        report = check(
            *(kernel, grid, block, *args),
            out=out,
            expected=problem.expected.reshape(out.shape),
            shared_bytes=shared_bytes,
            rtol=0,
            atol=problem.tolerance,
        )
        where = self._describe(setup, extents)
        if report.ok:
            return {"status": "ok", "verified": where}
        fault = report.faults[0]
        lines = f", line {' and '.join(map(str, fault.lines))}" if fault.lines else ""
        reason = f"{fault.kind}: {fault.title}{lines}. {fault.explanation} {fault.advice}".strip()
        if fault.kind in _REFUSALS:
            return {"status": "illegal", "reason": reason}
        return {"status": "wrong", "reason": f"{reason} Found {where}."}


def _ragged_extent(real: Plan, axis: int) -> int:
    """Whole blocks, then one with a whole tile, a partial tile and idle threads."""
    patch, tile = real.patch[axis], real.tile[axis]
    # Where the grid must stride, two blocks still have to run beside each other.
    fewest = 2 if 1 < real.grid[axis] < real.smallest_grid[axis] else 1
    extent = max(fewest, SMALLEST_EXTENT // patch) * patch + tile + 1
    return extent + (extent % patch == 0)


def _scaled_down(setup: Configuration, shape: tuple[int, ...]) -> Plan:
    """The same block and tile, with a grid that is too small or too large where the real one is."""
    real = setup.plan()
    small = plan(shape[::-1] if setup.entrant.x_along_rows else shape, real.block, real.tile)
    x, y = (
        max(1, min(given, needed - 1)) if given < enough else needed + (given > enough)
        for needed, given, enough in zip(small.grid, real.grid, real.smallest_grid, strict=True)
    )
    return replace(small, grid=(x, y))


def _is_all_of(arg: Any, c: np.ndarray) -> bool:
    """A recipe may pass c.ravel()."""
    is_like_c = isinstance(arg, np.ndarray) and arg.size == c.size and arg.flags.c_contiguous
    return is_like_c and np.may_share_memory(arg, c)
