"""The case in which the answer is a whole program: it allocates, copies and launches."""

from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, fields
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiling.checker.checking import check_launch
from tiling.checker.report import Finding, Report
from tiling.course.attempts import NO_OUTPUT, Budgets, Fault, Outcome, figures
from tiling.course.cases import MAX_STEPS, faults_of, spell
from tiling.course.host_cases import on_device
from tiling.device import emulated
from tiling.errors import NotModelledError, TilingError
from tiling.launches import Launch, leaves
from tiling.model.profiling import Counters, Profile, profile_launch
from tiling.problems import Arguments, Expectation
from tiling.scripts.checking import Watcher
from tiling.source import outer_values

MOST_LAUNCHES = 200
RULE = "Kernels must do the arithmetic. The host may copy, pad and reshape the data."
ON_THE_HOST = Fault("computed-on-host", None, f"The host works out some of the result. {RULE}")


@dataclass(frozen=True, kw_only=True)
class Totals(Counters):
    """The counters of all a program's launches together, for a budget."""

    launches: tuple[Profile, ...]
    args: tuple[Any, ...]


class _Run(NamedTuple):
    args: Sequence[Any]
    outputs: list[np.ndarray]
    launches: list[Report]
    faults: list[Finding]
    shown: list[Report]  # each kernel's first launch, and any that showed a fault


class Program(Arguments):
    """The case `answer(*args)`. It returns its result, or fills those of `args` that are Outputs.

    Every launch in it is checked. `name` and `budgeted` are as for a `Launch`.
    """

    def __init__(self, *args: Any, name: str = "", budgeted: bool = True) -> None:
        super().__init__(args)
        self.name, self.is_budgeted = name, budgeted

    def __str__(self) -> str:
        return f"arguments {spell(self.args)}"

    def run(self, answer: Any, budgets: Budgets) -> Outcome:
        run = self._run(answer, self.args)
        faults = faults_of(run.faults)
        is_untouched = self.outputs and all(map(_are_equal, run.outputs, self.outputs))
        if not run.outputs or (is_untouched and not run.launches):
            return Outcome(None, faults or (NO_OUTPUT,))
        if not run.launches or (not faults and self._is_from_the_host(answer, run)):
            return Outcome(None, (ON_THE_HOST,))
        is_counted = budgets and self.is_budgeted and not faults
        spent = figures(budgets, self._totals(run)) if is_counted else ()
        return Outcome.of(run.outputs, faults, spent)

    def views(self, answer: Any, expected: Expectation, budgets: Budgets) -> list[Any]:
        from tiling.pictures import plot_owners

        with redirect_stdout(StringIO()):  # it has printed once
            run = self._run(answer, self.args)
        shown = [report for report in run.shown if not report.ok] or run.shown
        drawn = (
            report for report in shown if any(each.block.size for each in report.coverage.values())
        )
        return [*shown, *map(plot_owners, list(drawn)[:1])]

    def _results_in(self, returned: Any) -> Sequence[Any]:
        return _items_of(returned)

    def _run(self, answer: Any, args: Sequence[Any]) -> _Run:
        function, given, outputs = on_device(answer, emulated), Arguments(args).copies(), []
        launches: list[Report] = []

        def check(launch: Launch) -> Report:
            if len(launches) == MOST_LAUNCHES:
                raise ValueError(f"It makes over {MOST_LAUNCHES} launches. Let each one do more.")
            launches.append(check_launch(launch, max_steps=MAX_STEPS))
            return launches[-1]

        watcher = Watcher(Path(function.__code__.co_filename), check, repairs=False)
        try:
            with watcher.watching():
                outputs = _outputs_of(function(*given), [given[n] for n in self.positions])
                emulated.synchronize()
        except Exception as error:
            with suppress(Exception):  # or its queued work would fail the next answer
                emulated.synchronize()
            if not (isinstance(error, TilingError) and watcher.outcome.faults):
                raise
        outcome = watcher.conclude()
        if outcome.refusals:
            raise NotModelledError(outcome.refusals[0])
        # Scratch need not be filled, and a gap in the result shows in its values.
        faults = [each for each in outcome.faults if each.kind != "unwritten-output"]
        return _Run(args, outputs, launches, faults, outcome.reports)

    def _totals(self, run: _Run) -> Totals:
        profiles = tuple(profile_launch(report.launch) for report in run.launches)
        sums = {n.name: sum(getattr(p, n.name) for p in profiles) for n in fields(Counters)}
        return Totals(launches=profiles, args=self.args, **sums)

    def _is_from_the_host(self, answer: Any, run: _Run) -> bool:
        """Run it on other data too. Then the pair of values in a cell tells where it came from."""
        rng = np.random.default_rng(0)
        args = [
            rng.choice(a.ravel(), a.shape) if np.ndim(a) and _has_numbers(a) else a
            for a in self.args
        ]
        other = run
        with suppress(Exception), redirect_stdout(StringIO()):  # the data may need its order
            if _shapes(again := self._run(answer, args)) == _shapes(run):
                other = again

        inputs = _pairs(run.args, other.args)
        written: list[np.ndarray] = []
        for ours, theirs in zip(run.launches, other.launches, strict=True):
            for cells in _pairs(_read_by(ours), _read_by(theirs)):
                is_result = cells.size > 1 and _are_equal(cells.real, run.outputs[0].ravel())
                is_new = not any(_are_equal(cells, each) for each in inputs + written)
                if (is_result and is_new and cells.any()) or not _come_from(
                    cells, inputs + written
                ):
                    return True
            written += _pairs(_written_by(ours), _written_by(theirs))
        few = max(each.size for each in inputs) / 4 if inputs else 0
        partial_sums = [each for each in written if _differ(each).sum() <= few]
        return not all(
            _come_from(cells, written) or any(_add_up_to(each, cells) for each in partial_sums)
            for cells in _pairs(run.outputs, other.outputs)
        )


def _items_of(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _outputs_of(returned: Any, filled: list[np.ndarray]) -> list[np.ndarray]:
    if filled or returned is None:
        return [each.copy() for each in filled]
    items = _items_of(returned)
    if wrong := [each for each in items if not _has_numbers(each)]:
        advice = " Call its copy_to_host()." * hasattr(wrong[0], "copy_to_host")
        raise TypeError(f"Return NumPy arrays or numbers, not a {type(wrong[0]).__name__}.{advice}")
    return [np.array(each) for each in items]


def _has_numbers(value: Any) -> bool:
    is_plain = isinstance(value, np.ndarray | np.generic | int | float)
    return is_plain and np.asarray(value).dtype.kind in "biuf"


def _read_by(report: Report) -> list[Any]:
    return [*leaves(report.args), *outer_values(report.kernel.py_func).values()]


def _written_by(report: Report) -> list[Any]:
    results = report.launch._replace(args=report.results or report.args).arguments
    return [results[name] for name in report.coverage if name in results]


def _shapes(run: _Run) -> list[Any]:
    arrays = [each for report in run.launches for each in _read_by(report) + _written_by(report)]
    return [np.shape(each) for each in arrays + run.outputs if _has_numbers(each)]


def _pairs(ours: Iterable[Any], theirs: Iterable[Any]) -> list[np.ndarray]:
    """As complex numbers, and as float32, which is what a conversion on the way would leave."""
    with np.errstate(all="ignore"):
        return [
            np.nan_to_num(np.stack([one, other], -1).astype("f4", "C")).view("c8").ravel()
            for one, other in zip(ours, theirs, strict=True)
            if _has_numbers(one)
        ]


def _differ(pairs: np.ndarray) -> np.ndarray:
    return np.asarray(pairs.real != pairs.imag)


def _come_from(pairs: np.ndarray, sources: list[np.ndarray]) -> bool:
    return bool(np.isin(pairs[_differ(pairs)], np.concatenate([[], *sources])).all())


def _add_up_to(parts: np.ndarray, total: np.ndarray) -> bool:
    """It is usual to leave the blocks' few results to the host."""
    fits = total.size and not parts.size % total.size
    return bool(fits and np.allclose(parts.reshape(-1, total.size).sum(axis=0), total, 1e-4))


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other, equal_nan=True)
