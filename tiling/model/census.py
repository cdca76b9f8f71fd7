"""Count a launch: all of it if that is quick, and otherwise a sample."""

from dataclasses import dataclass

import numpy as np

from tiling.launches import Launch
from tiling.model.recording import ALL_WARPS, CAPACITY, Recorder
from tiling.model.sampling import FEWEST_POINTS, Point, Survey
from tiling.model.tallies import LANES, REQUESTS, SERIAL, Tallier

_QUOTAS = (1024, 8192)  # requests kept of each loop in a sampled run, by the effort allowed
# What a run costs, in visits: for being set up, and for each request that it keeps.
_RUN_COST = 400_000
_REQUEST_COST = 1_000


@dataclass(frozen=True)
class Census:
    recorder: Recorder
    tallier: Tallier
    tally: np.ndarray  # for the whole launch; see `tallies`
    is_exact: bool
    blocks_run: int
    busiest_block: Point
    busiest_share: float  # of the launch's visits


def take_census(launch: Launch, effort: float) -> Census:
    """`effort` is about the number of visits to spend, each of which takes a nanosecond or two."""
    shape, sample = launch.shape, _sample(Recorder(launch), effort)
    requests = sample.tally[..., REQUESTS].sum()
    largest = max(1.0, requests * sample.busiest_share)
    batch = int(CAPACITY / 8 / largest) or 1
    cost = _REQUEST_COST * requests + sample.tally[..., LANES].sum() + 100 * shape.blocks
    if cost > effort or largest > CAPACITY / 2:
        return sample

    # Fresh copies, because the sample has written to its own.
    recorder = Recorder(launch)
    tallier, tally, is_exact = Tallier(recorder), np.zeros_like(sample.tally), True
    for first in range(0, shape.blocks, batch):
        recording = recorder.run(range(first, min(first + batch, shape.blocks)), CAPACITY // 2)
        tally += tallier.tally(recording)
        is_exact &= recording.is_complete
    busiest = sample.busiest_block, sample.busiest_share
    return Census(recorder, tallier, tally, is_exact, shape.blocks, *busiest)


def _visits(tally: np.ndarray) -> np.ndarray:
    return tally[..., LANES].sum(axis=1)


def _sample(recorder: Recorder, effort: float) -> Census:
    shape, tallier = recorder.shape, Tallier(recorder)
    spent = latest = 0.0
    quota = int(np.clip(effort / _REQUEST_COST / 100, *_QUOTAS))

    def run(block: Point, warps: slice) -> np.ndarray:
        nonlocal spent, latest
        recording = recorder.sample(shape.block_number(block[:3]), warps, quota)
        latest = recording.effort
        spent += _RUN_COST + latest + _REQUEST_COST * len(recording.site)
        return tallier.tally(recording)

    first = run((0, 0, 0), slice(1)) if recorder.warps_are_independent else None
    # Where whole blocks would take too long, their warps become a fourth axis of the survey.
    by_warp = latest * shape.warps_per_block * FEWEST_POINTS > effort
    warps = shape.warps_per_block if by_warp else 1

    def measure(point: Point) -> np.ndarray:
        if first is None or any(point):
            tally = run(point, slice(point[3], point[3] + 1) if by_warp else ALL_WARPS)
        elif by_warp:
            tally = first
        else:  # the first warp has run, and might do something else a second time
            rest = run(point, slice(1, None))
            tally = first + rest
            tally[..., SERIAL] = np.maximum(first, rest)[..., SERIAL]
        tally[..., SERIAL] /= warps
        return tally

    survey = Survey((*shape.grid, warps), measure, _visits, lambda: spent / effort)
    tally = survey.total()
    visits = {point: each[..., LANES].sum() for point, each in survey.points.items()}
    busiest = max(visits, key=visits.__getitem__)
    share = min(1.0, visits[busiest] * warps / max(1.0, tally[..., LANES].sum()))
    blocks_run = len({point[:3] for point in visits})
    return Census(recorder, tallier, tally, False, blocks_run, busiest[:3], share)
