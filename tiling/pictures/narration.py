"""What one thread did on each line, in real numbers."""

from collections import defaultdict
from dataclasses import dataclass

from tiling.pictures import formulas
from tiling.pictures.replay import Log, Replay, Step
from tiling.source import Place


@dataclass
class _Tally:
    formula: str  # filled in for the first time
    first: tuple[int, int]
    last: tuple[int, int]
    times: int = 0


def narrate(replay: Replay, log: Log, positions: dict[str, int]) -> dict[Place, list[str]]:
    """Remarks on each line of a log of one thread, such as "row = 1 * 4 + 2 = 6"."""
    scopes: dict[str, dict[str, int]] = defaultdict(lambda: dict(positions))
    scopes[replay.function.__name__] |= replay.constants
    kinds: dict[Step, int] = {}  # the compiler may have made several copies of one step
    kind_of = [kinds.setdefault(step, n) for n, step in enumerate(replay.steps)]
    tallies: dict[int, _Tally] = {}
    rows = zip(log.step.tolist(), log.number.tolist(), log.detail.tolist(), strict=True)
    for n, number, detail in rows:
        step = replay.steps[n]
        values = scopes[step.place.function]
        if (tally := tallies.get(kind_of[n])) is None:
            formula = formulas.fill(step.formula, values)
            tally = tallies[kind_of[n]] = _Tally(formula, (number, detail), (number, detail))
        tally.last, tally.times = (number, detail), tally.times + 1
        if step.verb == "sets":
            values[step.name] = number

    remarks = defaultdict(list)
    for n, tally in tallies.items():
        remarks[replay.steps[n].place].append(_remark(replay, replay.steps[n], tally))
    return dict(remarks)


def _remark(replay: Replay, step: Step, tally: _Tally) -> str:
    if step.verb == "waits":
        return "the barrier opens" + f" ({tally.times:,} times)" * (tally.times > 1)
    first, last = (_spell(replay, step, *end) for end in (tally.first, tally.last))
    text = first if tally.formula in ("", first) else f"{tally.formula} = {first}"
    if tally.times > 1:
        text += f" ... {last}" * (last != first) + f" ({tally.times:,} times)"
    lead = {"sets": f"{step.name} =", "strays": "OUT OF RANGE:", "updates": "atomically updates"}
    return f"{lead.get(step.verb, step.verb)} {text}"


def _spell(replay: Replay, step: Step, number: int, detail: int) -> str:
    if step.verb == "sets":
        return str(number)
    if step.verb == "strays":
        return f"{step.name}[{', '.join(map(str, (number, detail, '...')[: step.axes]))}]"
    return replay.sheets[step.array].spell(number)
