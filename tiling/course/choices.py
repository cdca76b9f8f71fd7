"""Cases in which the kernel is given, and the answer chooses how to launch it."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tiling.course.attempts import NO_OUTPUT, Outcome
from tiling.course.budgets import Budget
from tiling.course.cases import Launch

_MOST_BLOCKS = 5_000  # far more than any case needs, and still quick to check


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

    def run(self, answer: Any, budget: Budget | None) -> Outcome:
        chosen = answer(*self.given)
        if chosen is None:
            return Outcome(None, (NO_OUTPUT,))
        launch = self._launch_of(chosen)
        outcome = launch.run(self.kernel, None)
        if budget and not outcome.faults:
            return replace(outcome, figure=float(budget.figure(Decision(self.given, launch))))
        return outcome

    def views(self, answer: Any, expected: np.ndarray, budget: Budget | None) -> list[Any]:
        chosen = answer(*self.given)
        if chosen is None:
            return []
        launch = self._launch_of(chosen)
        if budget and budget.picture and (report := launch.check(self.kernel, expected)):
            return [report, budget.picture(Decision(self.given, launch))]
        return launch.views(self.kernel, expected, None)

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
