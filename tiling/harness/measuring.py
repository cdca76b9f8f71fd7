"""Verify one method on one problem, then time it."""

import statistics
from time import perf_counter

from tiling.harness.columns import Row
from tiling.harness.jobs import Job, Lap
from tiling.harness.methods import Method
from tiling.harness.stopping import StoppingRule, spread
from tiling.harness.verification import Problem


def measure(method: Method, problem: Problem, rule: StoppingRule) -> Row:
    """The status and time columns of a row. A wrong product gets a reason and no time."""
    product = problem.poisoned_output()
    with method.open_job(problem.a, problem.b, product) as job:
        first = job()
        if fault := problem.fault_in(product):
            return {"status": "wrong", "reason": fault}
        if first.total_ms < 1e3 * rule.budget_s:  # a long run has warmed everything already
            _warm_up(job, rule.warm_up_s)
        laps = _repeat(job, rule)
    medians = Lap(*map(statistics.median, zip(*laps, strict=True)))
    return {
        "status": "ok",
        **medians._asdict(),
        "spread": spread([lap.time_ms for lap in laps]),
        "repeats": len(laps),
    }


def _warm_up(job: Job, seconds: float) -> None:
    end = perf_counter() + seconds
    while perf_counter() < end:
        job()


def _repeat(job: Job, rule: StoppingRule) -> list[Lap]:
    laps: list[Lap] = []
    start = perf_counter()
    while not rule.is_met([lap.time_ms for lap in laps], perf_counter() - start):
        laps.append(job())
    return laps
