"""Estimate the sum of a function over a grid from a few of its points.

The grid is cut into boxes, and the mean of a box's corners stands for all of it. A box whose
corners disagree is cut again: first its last and first slices come off, because that is where
ragged edges and boundary conditions are, and then it is halved.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

Point = tuple[int, ...]
Box = tuple[range, ...]

FEWEST_POINTS = 9  # enough to tell the interior of a 2-D grid from its far edges and corner
_MOST_POINTS = 400
_CHECKS = 12  # a grid whose corners agree is still looked into this many times


class Survey:
    def __init__(
        self, extents: Point, measure: Callable[[Point], np.ndarray], can_go_on: Callable[[], bool]
    ) -> None:
        """`measure` gives an array whose last axis starts with the figures to compare."""
        self.points: dict[Point, np.ndarray] = {}
        self._measure, self._extents = measure, extents
        self._boxes = {box: self._doubt(box) for box in [tuple(map(range, extents))]}
        checks = 0
        while len(self.points) < _MOST_POINTS:
            box = max(self._boxes, key=lambda box: self._boxes[box][:2])
            doubt, unseen, axis = self._boxes[box]
            checks += not doubt
            is_owed = doubt and len(self.points) < FEWEST_POINTS * self._layers
            if not unseen or checks > _CHECKS or not (is_owed or can_go_on()):
                break
            del self._boxes[box]
            for part in self._cut(box[axis], extents[axis], halve=not doubt):
                smaller = (*box[:axis], part, *box[axis + 1 :])
                self._boxes[smaller] = self._doubt(smaller)

    def total(self) -> np.ndarray:
        return np.sum(
            [
                float(_size(box)) * np.mean([self.points[c] for c in _corners(box)], axis=0)
                for box in self._boxes
            ],
            axis=0,
        )

    @property
    def _layers(self) -> int:
        return 2 ** max(0, sum(extent > 1 for extent in self._extents) - 2)

    def _doubt(self, box: Box) -> tuple[float, int, int]:
        """How wrong the box's estimate may be, the points not seen in it, and the axis to cut."""
        corners = _corners(box)
        for corner in corners:
            if corner not in self.points:
                self.points[corner] = self._measure(corner)
        unseen = _size(box) - len(corners)
        spreads = [
            sum(
                _difference(self.points[c], self.points[(*c[:axis], side[0], *c[axis + 1 :])])
                for c in corners
            )
            if len(side) > 2
            else -1
            for axis, side in enumerate(box)
        ]
        axis = max(range(len(box)), key=lambda axis: (spreads[axis], len(box[axis])))
        return max(spreads[axis], 0) * unseen, unseen, axis

    @staticmethod
    def _cut(side: range, extent: int, halve: bool) -> tuple[range, range]:
        at = len(side) // 2
        if not halve and len(side) == extent:
            at = -1
        elif not halve and len(side) == extent - 1:
            at = 1
        return side[:at], side[at:]


def _difference(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(one[..., 0].sum(axis=-1) - other[..., 0].sum(axis=-1)).round().sum())


def _corners(box: Box) -> list[Point]:
    return list(itertools.product(*(sorted({side[0], side[-1]}) for side in box)))


def _size(box: Box) -> int:
    return math.prod(map(len, box))
