"""When a measurement has been repeated often enough, and what its repeats come to."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


def spread(times: Sequence[float]) -> float:
    """The interquartile range as a fraction of the median. One time alone has none."""
    if len(times) < 2:
        return math.nan
    lower, median, upper = statistics.quantiles(times, n=4, method="inclusive")
    return (upper - lower) / median if median else math.nan


@dataclass(frozen=True)
class StoppingRule:
    """Repeat until the median is steady or the time is spent."""

    precision: float = 0.01
    steady_repeats: int = 10
    budget_s: float = 0.5
    budget_repeats: int = 3
    limit_s: float = 3.0
    max_repeats: int = 1000
    warm_up_s: float = 0.05

    def is_met(self, times: Sequence[float], elapsed_s: float) -> bool:
        repeats = len(times)
        return (
            repeats >= self.max_repeats
            or (repeats >= 1 and elapsed_s >= self.limit_s)
            or (repeats >= self.budget_repeats and elapsed_s >= self.budget_s)
            # IQR / sqrt(n) is close to the median's standard error, and ignores outliers.
            or (repeats >= self.steady_repeats and spread(times) <= self.precision * repeats**0.5)
        )

    def __str__(self) -> str:
        return (
            f"Each time is a median, repeated until its standard error is {self.precision:.0%} "
            f"or {self.budget_s:g} s is spent. Spread is the interquartile range over the median."
        )


STOPPING_RULE = StoppingRule()
