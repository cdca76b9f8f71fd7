"""The ways to try an answer: launch it, or let it choose how a given kernel is launched."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from tiling import launches
from tiling.checker.blame import blamed
from tiling.checker.checking import check_launch
from tiling.checker.repairs.search import repaired
from tiling.checker.report import Given, Report
from tiling.course.attempts import NO_OUTPUT, Budgets, Fault, Outcome, figures
from tiling.model.profiling import profile_launch
from tiling.problems import Arguments
from tiling.source import is_c

MAX_STEPS = 20_000_000  # cases are small, so an endless loop can be called one early

_MOST_BLOCKS = 5_000  # far more than any case needs, and still quick to check


class Case(Protocol):
    @property
    def args(self) -> tuple[Any, ...]:
        """What the exercise's reference takes."""

    def run(self, answer: Any, budgets: Budgets) -> Outcome:
        """Try the answer, without knowing what it should give."""

    def views(self, answer: Any, expected: np.ndarray, budgets: Budgets) -> list[Any]:
        """What a notebook shows of the answer: a report, and a picture."""


class Launch(Arguments):
    """The case `answer[grid, block](*args)`. One or more of `args` are an `Output`.

    `drawn_as` gives a flat output its (rows, cols) in the picture. `name` is for its credit.
    """

    def __init__(
        self,
        grid: Any,
        block: Any,
        *args: Any,
        shared_bytes: int = 0,
        drawn_as: Any = None,
        name: str = "",
    ) -> None:
        super().__init__(args)
        self.require_output(may_have_more=True)
        self.grid, self.block, self.shared_bytes, self.name = grid, block, shared_bytes, name
        self._drawn_as = drawn_as

    def __str__(self) -> str:
        return f"grid {self.grid}, block {self.block}, arguments {spell(self.args)}"

    def run(self, answer: Any, budgets: Budgets, given: Given = "launch") -> Outcome:
        report = self.check(answer, given=given)
        if _is_idle(report):
            return Outcome(None, (NO_OUTPUT,))
        faults = faults_of(blamed(report).faults)
        if report.results is None:
            return Outcome(None, faults)
        spent = figures(budgets, self.profile(answer)) if budgets and report.ok else ()
        return Outcome.of([report.results[n] for n in self.positions], faults, spent)

    def views(
        self,
        answer: Any,
        expected: np.ndarray,
        budgets: Budgets,
        others: Iterable[tuple["Launch", np.ndarray]] = (),
        given: Given = "launch",
    ) -> list[Any]:
        """A repair is offered only if it suits the `others` too."""
        from tiling.pictures import plot_owners, plot_thread

        report = blamed(self.check(answer, expected, given))
        if not report.ok:
            report = repaired(report, [case.check(answer, values) for case, values in others])
        if report.ok and (pictures := [each.picture for each in budgets if each.picture]):
            return [report, *(picture(self.profile(answer)) for picture in pictures)]
        draw = plot_owners if self.output.size > 1 else plot_thread
        return [report, draw(report, shape=self._drawn_as)] if report.ran else [report]

    def check(
        self, kernel: Any, expected: np.ndarray | None = None, given: Given = "launch"
    ) -> Report:
        launch = self._launch_of(kernel)
        report = check_launch(launch, self.output, expected, max_steps=MAX_STEPS, given=given)
        if not self.has_start or _is_idle(report):
            return report
        # A cell that starts with a value may be meant to keep it. If not, that value is wrong.
        kept = [each for each in report.findings if each.kind != "unwritten-output"]
        return report if expected is not None and report.faults else replace(report, findings=kept)

    def profile(self, kernel: Any) -> Any:
        return profile_launch(self._launch_of(kernel))

    def _launch_of(self, kernel: Any) -> launches.Launch:
        args = self._with_extents(kernel) if is_c(kernel) else self.args
        return launches.Launch(kernel, self.grid, self.block, args, self.shared_bytes)

    def _with_extents(self, kernel: Any) -> tuple[Any, ...]:
        """A pointer has no shape, so an answer in C may ask for extents after the others."""
        names = list(kernel.translation.parameters)
        extents: dict[str, int] = {}
        for name, arg in zip(names, self.args, strict=False):
            if shape := np.shape(arg):
                extents |= {f"{name}_size": np.size(arg)}
                extents |= {f"{name}_rows": shape[0], f"{name}_cols": shape[-1]}
        if unknown := [name for name in names[len(self.args) :] if name not in extents]:
            raise TypeError(
                f"The exercise has nothing to give for `{unknown[0]}`. After its own "
                f"{len(self.args)} arguments, it can give {', '.join(extents)}."
            )
        return (*self.args, *(extents[name] for name in names[len(self.args) :]))


def _is_idle(report: Any) -> bool:
    kinds = {fault.kind for fault in report.faults}
    return kinds == {"unwritten-output"} and not report.coverage[report.out].written.any()


def faults_of(findings: Any) -> tuple[Fault, ...]:
    return tuple(
        Fault(each.kind, getattr(each, "pattern", None), each.message) for each in findings
    )


def spell(args: tuple[Any, ...]) -> str:
    """Such as (float32[5, 7], 3)."""
    parts = (f"{a.dtype}{list(a.shape)}" if isinstance(a, np.ndarray) else str(a) for a in args)
    return f"({', '.join(parts)})"


class Decision(NamedTuple):
    given: tuple[Any, ...]
    launch: Launch


@dataclass(frozen=True)
class Choice:
    """`answer(*given)` returns a pair (x, y), of which `launch` makes a launch of `kernel`.

    A budget's figure and picture take a `Decision`.
    """

    given: tuple[Any, ...]
    kernel: Any
    launch: Callable[[tuple[int, int]], Launch]

    def __str__(self) -> str:
        return f"arguments {self.given}"

    @property
    def args(self) -> tuple[Any, ...]:
        return self.launch((1, 1)).args

    def run(self, answer: Any, budgets: Budgets) -> Outcome:
        chosen = answer(*self.given)
        if chosen is None:
            return Outcome(None, (NO_OUTPUT,))
        launch = self._launch_of(chosen)
        outcome = launch.run(self.kernel, (), "kernel")
        if outcome.faults:
            return outcome
        return Outcome.of([outcome.output], (), figures(budgets, Decision(self.given, launch)))

    def views(self, answer: Any, expected: np.ndarray, budgets: Budgets) -> list[Any]:
        chosen = answer(*self.given)
        if chosen is None:
            return []
        launch = self._launch_of(chosen)
        pictures = [each.picture for each in budgets if each.picture]
        if pictures and (report := launch.check(self.kernel, expected)):
            return [report, *(picture(Decision(self.given, launch)) for picture in pictures)]
        return launch.views(self.kernel, expected, (), given="kernel")

    def _launch_of(self, chosen: Any) -> Launch:
        try:
            x, y = map(operator.index, chosen)
        except (TypeError, ValueError):
            raise TypeError(f"Return two whole numbers, as (x, y), not {chosen!r}.") from None
        if min(x, y) < 1:
            raise ValueError(f"A GPU refuses to launch {(x, y)}. Each width must be at least 1.")
        launch = self.launch((x, y))
        if math.prod(launch.grid) > _MOST_BLOCKS:
            raise ValueError(f"The grid {launch.grid} is far larger than this matrix needs.")
        return launch
