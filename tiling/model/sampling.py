"""Estimate the sum of a function over a grid from a few of its points.

The grid is cut into boxes until the corners of each agree. A box's last and first slices come off
first, because that is where ragged edges and boundary conditions are; after that it is halved.
Then probes, spread evenly over the grid, look for what the corners do not show. A box is estimated
from the probes in it, or without any from its corners.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

Point = tuple[int, ...]
Box = tuple[range, ...]

FEWEST_POINTS = 9  # enough to tell the interior of a 2-D grid from its far edges and corner
_MOST_POINTS = 400  # of corners, and again of probes
_CHECKS = 16  # the probes of a grid that looks regular
_PROBE_STEPS = np.sqrt([2, 3, 7, 13])  # irrational, so none repeats

# The share of the budget up to which each stage goes on.
_TO_CHECK, _TO_CUT, _TO_PROBE = 0.25, 1, 3


class Survey:
    """Points agree if their `fingerprint`s do. `spent` is the share of the budget that has gone."""

    def __init__(
        self,
        extents: Point,
        measure: Callable[[Point], np.ndarray],
        fingerprint: Callable[[np.ndarray], np.ndarray],
        spent: Callable[[], float],
    ) -> None:
        self.points: dict[Point, np.ndarray] = {}
        self._extents, self._measure, self._fingerprint = extents, measure, fingerprint
        self._doubts = {box: self._doubt(box) for box in [tuple(map(range, extents))]}
        self._probes: dict[Box, list[Point]] = defaultdict(list)
        self._cut_boxes(spent)
        self._probe(spent)

    def total(self) -> np.ndarray:
        means = {
            box: np.mean([self.points[each] for each in self._probes[box] or _corners(box)], axis=0)
            for box in self._doubts
        }
        return np.sum([float(_size(box)) * mean for box, mean in means.items()], axis=0)

    def _cut_boxes(self, spent: Callable[[], float]) -> None:
        owed = FEWEST_POINTS * 2 ** max(0, sum(extent > 1 for extent in self._extents) - 2)
        while len(self.points) < (_MOST_POINTS if spent() < _TO_CUT else owed):
            box = max(self._doubts, key=self._doubts.__getitem__)
            doubt, axis = self._doubts[box]
            if not doubt:
                return
            del self._doubts[box]
            side, extent = box[axis], self._extents[axis]
            at = {extent: -1, extent - 1: 1}.get(len(side), len(side) // 2)
            for part in (side[:at], side[at:]):
                smaller = (*box[:axis], part, *box[axis + 1 :])
                self._doubts[smaller] = self._doubt(smaller)

    def _probe(self, spent: Callable[[], float]) -> None:
        is_regular = not any(doubt for doubt, _ in self._doubts.values())
        for count, point in enumerate(self._spread_points()):
            most, until = (_CHECKS, _TO_CHECK) if is_regular else (_MOST_POINTS, _TO_PROBE)
            if count >= most or spent() >= until:
                return
            box = next(box for box in self._doubts if all(map(range.__contains__, box, point)))
            if _size(box) > len(corners := _corners(box)):
                self._probes[box].append(point)
                is_regular &= not self._difference(point, corners[0])

    def _spread_points(self) -> Iterator[Point]:
        """From the centre on, each lands in one of the largest gaps so far."""
        for count in itertools.count():
            shares = (0.5 + count * _PROBE_STEPS) % 1
            yield tuple(int(s * extent) for s, extent in zip(shares, self._extents, strict=False))

    def _doubt(self, box: Box) -> tuple[float, int]:
        """How wrong the box's estimate may be, and the axis along which to cut it."""
        corners = _corners(box)
        spreads = [
            (len(side) > 2)
            * sum(self._difference(c, (*c[:axis], side[0], *c[axis + 1 :])) for c in corners)
            for axis, side in enumerate(box)
        ]
        return max(spreads) * (_size(box) - len(corners)), int(np.argmax(spreads))

    def _difference(self, *pair: Point) -> float:
        for point in pair:
            if point not in self.points:
                self.points[point] = self._measure(point)
        one, other = (self._fingerprint(self.points[point]) for point in pair)
        return float(np.abs(one - other).round().sum())


def _corners(box: Box) -> list[Point]:
    return list(itertools.product(*(sorted({side[0], side[-1]}) for side in box)))


def _size(box: Box) -> int:
    return math.prod(map(len, box))
