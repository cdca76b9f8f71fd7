"""An instructor's exercises. Two take plain functions, which need no compiling."""

from dataclasses import dataclass

import numpy as np

from tiling.course import Exercise, Launch, Output
from tiling.course.attempts import Outcome


@dataclass
class Call:
    args: tuple

    def run(self, answer, budget):
        return Outcome(np.asarray(answer(*self.args)))


def calls(rng):
    yield Call((rng.integers(1, 1000, 5),))


def launches(rng):
    yield Launch(3, 4, rng.integers(1, 1000, 11).astype(np.float32), Output(11))


double = Exercise("double", cases=calls, reference=lambda a: 2 * a, stub="def double(a): pass")
triple = Exercise("triple", cases=calls, reference=lambda a: 3 * a)
negate = Exercise("negate", title="A guard", cases=launches, reference=lambda a, out: -a)
