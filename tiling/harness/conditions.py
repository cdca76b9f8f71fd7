"""The simplest sentence that tells the launches in which a kernel is right from the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, product
from operator import and_, or_

import numpy as np

from tiling.harness.traits import Columns, Trait

Clause = tuple[Trait, ...]  # along each axis, one of these holds

# The number of traits, and whether luck is allowed. A longer sentence would teach nothing.
_ATTEMPTS = ((1, False), (2, False), (1, True), (2, True), (3, False), (3, True), (4, False))
_PLAINEST = 2  # of the traits: one block, and a tile of 1


@dataclass(frozen=True)
class Condition:
    """Where all the clauses hold, the kernel is right. Elsewhere it is wrong, but for `luck`."""

    clauses: tuple[Clause, ...]
    luck: Trait | None = None  # where this holds along some axis, it may be right or wrong

    def holds(self, launches: Columns) -> np.ndarray:
        either = (reduce(or_, (each.test(launches) for each in clause)) for clause in self.clauses)
        return np.asarray(reduce(and_, (each.all(axis=1) for each in either)))

    def is_open(self, launches: Columns) -> np.ndarray:
        """Where it says nothing."""
        if self.luck is None:
            return np.zeros(len(launches.parts), bool)
        return np.asarray(self.luck.test(launches).any(axis=1) & ~self.holds(launches))

    def agrees(self, launches: Columns, is_right: np.ndarray) -> bool:
        return bool(((self.holds(launches) == is_right) | self.is_open(launches)).all())

    @property
    def traits(self) -> list[Trait]:
        return list(dict.fromkeys(trait for clause in self.clauses for trait in clause))

    def __str__(self) -> str:
        joint = ", and " if any(len(clause) > 1 for clause in self.clauses) else " and "
        text = f"right only when {joint.join(map(_spell, self.clauses))}"
        if self.luck is None:
            return text
        where = self.luck.text + " along some axis" * self.luck.is_per_axis
        return f"{text}, or by luck in some launches where {where}"


def _spell(clause: Clause) -> str:
    text = " or ".join(trait.text for trait in clause)
    per_axis = [trait for trait in clause if trait.is_per_axis]
    return f"along each axis {text}" if per_axis and len(clause) > 1 else text


def simplest(
    traits: Sequence[Trait], luck: Trait, launches: Columns, is_right: np.ndarray
) -> Condition | None:
    """One that agrees with every launch. Some must be right, and some wrong."""
    clauses, wrong = _clauses(traits, launches), _bits(~is_right)
    unlucky = is_right & ~luck.test(launches).any(axis=1)
    for most_traits, has_luck in _ATTEMPTS:
        if right := _bits(unlucky if has_luck else is_right):
            # A clause must hold wherever the kernel is right. It explains the launches it fails in.
            sound: dict[int, Clause] = {}
            for clause, holds in clauses:
                if right & ~holds == 0 and len(clause) <= most_traits:
                    sound.setdefault(wrong & ~holds, clause)
            if (found := _explain(wrong, sound, most_traits)) is not None:
                if not has_luck:
                    return Condition(found)
                condition = _with_less_luck(Condition(found, luck), traits, launches, is_right)
                return _with_luck_on_one_axis(condition, launches, is_right)
    return None


def _with_luck_on_one_axis(
    condition: Condition, launches: Columns, is_right: np.ndarray
) -> Condition:
    if (luck := condition.luck) is None or not luck.is_per_axis:
        return condition
    narrower = (replace(condition, luck=luck.along(n)) for n in range(launches.extent.shape[1]))
    return next((each for each in narrower if each.agrees(launches, is_right)), condition)


def _with_less_luck(
    condition: Condition, traits: Sequence[Trait], launches: Columns, is_right: np.ndarray
) -> Condition:
    """One more trait is worth its words if it explains most of the lucky launches."""
    clauses, lucky = condition.clauses, (is_right & ~condition.holds(launches)).sum()
    for (at, clause), trait in product(enumerate(clauses), traits[:_PLAINEST]):
        axis = clause[0].axis
        other = trait.along(axis) if trait.is_per_axis and axis is not None else trait
        wider = Condition((*clauses[:at], (other, *clause), *clauses[at + 1 :]))
        holds = wider.holds(launches)
        still_lucky = (is_right & ~holds).sum()
        if len(clause) == 1 and not (holds & ~is_right).any() and 2 * still_lucky <= lucky:
            return replace(wider, luck=condition.luck) if still_lucky else wider
    return condition


def _clauses(traits: Sequence[Trait], launches: Columns) -> list[tuple[Clause, int]]:
    """The plainest first, each with a bit for every launch in which it holds."""
    axes = launches.extent.shape[1]
    per_axis = [trait for trait in traits if trait.is_per_axis]
    by_axis = [[trait.along(axis) for trait in per_axis] for axis in range(axes)]
    bits: dict[Trait, tuple[int, ...]] = {}
    for trait in (*traits, *(trait for same in by_axis for trait in same)):
        values = np.broadcast_to(trait.test(launches), launches.extent.shape)
        if values.any() and not values.all():
            bits[trait] = tuple(map(_bits, values.T))

    def candidates() -> Iterator[Clause]:
        yield from combinations(bits, 1)
        yield from combinations(bits, 2)
        for same in (per_axis, *by_axis) if axes > 1 else (list(bits)[:20],):
            yield from combinations((trait for trait in same if trait in bits), 3)

    def holds(clause: Clause) -> int:
        columns = zip(*(bits[trait] for trait in clause), strict=True)
        return reduce(and_, (reduce(or_, column) for column in columns))

    def is_readable(clause: Clause) -> bool:
        """ "Along each axis" cannot go with "along x"."""
        return not (any(t.is_per_axis for t in clause) and any(t.axis is not None for t in clause))

    return [(clause, holds(clause)) for clause in candidates() if is_readable(clause)]


def _explain(wrong: int, sound: dict[int, Clause], most_traits: int) -> tuple[Clause, ...] | None:
    """Clauses that between them explain all these launches. One must explain the first."""
    if not wrong:
        return ()
    first = wrong & -wrong
    for explained, clause in sound.items():
        left = most_traits - len(clause)
        if explained & first and (left > 0 or (left == 0 and wrong & ~explained == 0)):
            shorter = {bits: each for bits, each in sound.items() if len(each) <= left}
            if (rest := _explain(wrong & ~explained, shorter, left)) is not None:
                return (clause, *rest)
    return None


def _bits(values: np.ndarray) -> int:
    return int.from_bytes(np.packbits(values).tobytes(), "big")


def doubts(
    condition: Condition, traits: Sequence[Trait], tried: Columns, untried: Columns, most: int
) -> list[int]:
    """The rows of `untried` that are likeliest to refute it.

    Each pairs a way to meet or miss the condition with a trait that it has not yet been seen with.
    """

    def pairings(launches: Columns) -> Iterator[set[tuple[bytes, int]]]:
        own = [*condition.traits, *filter(None, [condition.luck])]
        # Many a wrong kernel is right with one cell or one thread, so those count apart.
        ones = [(each == 1).any(axis=1, keepdims=True) for each in (launches.parts, launches.block)]
        ways = np.hstack([*(trait.test(launches) for trait in own), *ones])
        values = np.hstack([trait.test(launches) for trait in traits])
        numbered = 2 * np.arange(values.shape[1]) + values
        for way, numbers in zip(ways, numbered.tolist(), strict=True):
            key = way.tobytes()
            yield {(key, number) for number in numbers}

    seen = set().union(*pairings(tried))
    is_open = condition.is_open(untried)
    news = {row: each - seen for row, each in enumerate(pairings(untried)) if not is_open[row]}
    chosen: list[int] = []
    for row in sorted(news, key=lambda row: -len(news[row])):
        if len(chosen) < most and news[row] - seen:
            chosen.append(row)
            seen |= news[row]
    return chosen
