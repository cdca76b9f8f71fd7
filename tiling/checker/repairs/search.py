"""Try changes to a faulty kernel, and put one that works into the report."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tiling.checker import rules
from tiling.checker import shadow_records as t
from tiling.checker.blame import index_fault
from tiling.checker.checked_run import CheckedRun
from tiling.checker.repairs.drafts import Change, Draft
from tiling.checker.repairs.edits import Kind, edits, parse, with_axes_exchanged
from tiling.checker.repairs.switchboard import Switchboard
from tiling.checker.report import Finding, Repair, Report, spell_line
from tiling.checker.shadow import SHADOW
from tiling.emulator.program import program_for
from tiling.errors import TilingError
from tiling.launches import leaves
from tiling.source import is_c

# In steps. All trials together take a second or two, and each has a fixed cost.
_BUDGET, _OVERHEAD = 120_000_000, 100_000
_FEWEST_TRIALS = 10
_MOST_EDITS = 3
_MISHAPS = (t.RACE, t.UNINITIALISED_READ, t.STRAY_INDEX, t.NEGATIVE_INDEX, t.DIVERGENCE)


def repaired(report: Report, others: Sequence[Report] = ()) -> Report:
    """A change must also suit the `others`, which are more launches of the same kernel."""
    fault = index_fault(report)
    if not fault or report.given == "kernel":
        return report
    trials = _Trials([report, *others], fault)
    if trials.left < _FEWEST_TRIALS:
        return _advised(
            report, fault, f"{fault.advice} On a smaller launch the check tries repairs."
        )
    has_grid = fault.grid is not None and report.given != "launch"
    if has_grid and trials.cures(report.kernel, fault.grid):
        return report
    try:
        kernel, program = report.kernel, program_for(report.kernel, report.args, SHADOW)
        draft = kernel.draft() if is_c(kernel) else Draft(kernel, program, report.launch.arguments)
        change = _search(draft, trials, fault)
    except (OSError, SyntaxError, TilingError):  # no source, or none that can be rewritten
        change = None
    if change:
        return _with_repairs(report, fault, draft.repairs(change))
    if has_grid and not trials.covers(fault.grid):
        return _advised(report, fault, "Another grid did not help. Check the indices.")
    return report


class _Trials:
    def __init__(self, reports: list[Report], fault: Finding) -> None:
        self.reports, self.fault, first = reports, fault, reports[0]
        cells = sum(getattr(arg, "size", 0) for arg in leaves(first.args))
        self._steps = 8 * max(report.steps for report in reports) + _OVERHEAD
        self.left = _BUDGET // (2 * first.steps + 8 * cells + _OVERHEAD)
        self._arrays = [first.out] if first.out else list(first.coverage)
        self._written = sum(int(first.coverage[name].written.sum()) for name in self._arrays)

    def run(self, kernel: Any, report: Report, grid: Any = None) -> CheckedRun:
        self.left -= 1
        launch = report.launch._replace(kernel=kernel, grid=grid or report.launch.grid)
        record = CheckedRun(launch, report.out)
        if wanted := report.expectation:
            record.expect(wanted.values, wanted.rtol, wanted.atol)
        record.run(self._steps, self._steps)
        return record

    def score(self, record: CheckedRun) -> tuple[int, int]:
        """The cells that are written well, and how few things went wrong."""
        if not record.finished:
            return -1, 0
        good = 0
        for cover in filter(None, map(record.coverage.get, self._arrays)):
            is_good = cover.written & ~cover.contested
            good += int((is_good if cover.wrong is None else is_good & ~cover.wrong).sum())
        return good, -sum(each.count for each in record.incidents(*_MISHAPS))

    def is_clean(self, record: CheckedRun) -> bool:
        if not record.finished or record.incidents(*_MISHAPS, t.MISTAKE):
            return False
        if record.right is not None and not record.right.all():
            return False
        if record.right is None and self.score(record)[0] < self._written:
            return False  # doing less is no cure
        found = rules.find(record)
        return not any(each.is_fault or each.kind == self.fault.kind for each in found)

    def cures(self, kernel: Any, grid: Any = None) -> bool:
        return all(self.is_clean(self.run(kernel, report, grid)) for report in self.reports)

    def covers(self, grid: Any) -> bool:
        record = self.run(self.reports[0].kernel, self.reports[0], grid)
        return bool(record.coverage[str(self.fault.array)].written.all())


def _search(draft: Draft, trials: _Trials, fault: Finding) -> Change | None:
    def first_cure(changes: Iterator[Change]) -> Change | None:
        return next((each for each in changes if trials.cures(draft.kernel(each))), None)

    report = trials.reports[0]
    if fault.pattern == "missing-guard":
        searches = (_guards(draft, report), _climb(draft, trials, fault))
    else:
        searches = (_climb(draft, trials, fault), _guards(draft, report))
    return first_cure(itertools.chain(*searches, _exchanged_targets(draft)))


def _climb(draft: Draft, trials: _Trials, fault: Finding) -> Iterator[Change]:
    """Changes that pass on the switchboard. If none does, keep the best, and add another to it."""
    candidates = _candidates(draft, fault, trials.reports[0].compared)[: trials.left]
    if not candidates:
        return
    board = Switchboard(draft, [change for _, change in candidates])
    first, *others = trials.reports
    scores: dict[frozenset[Any], tuple[int, int]] = {}

    def run(change: Change) -> CheckedRun:
        board.choose(change)
        return trials.run(board.kernel, first)

    if trials.is_clean(original := run({})):  # the fault needs what a report does not keep
        return
    for last_kind in (Kind.CLIP, Kind.NAME, Kind.BY_ONE):
        kept: Change = {}
        best = trials.score(original), kept
        for _ in range(_MOST_EDITS):
            for kind, candidate in candidates:
                if kind > last_kind or candidate.keys() & kept.keys():
                    continue
                change = kept | candidate
                if (key := frozenset(change.items())) not in scores:
                    if trials.left <= 0:
                        return
                    record = run(change)
                    scores[key] = trials.score(record)
                    rest = (trials.run(board.kernel, each) for each in others)
                    if trials.is_clean(record) and all(map(trials.is_clean, rest)):
                        yield change
                best = max(best, (scores[key], change), key=lambda pair: pair[0])
            if best[1] is kept:
                break
            kept = best[1]


def _candidates(draft: Draft, fault: Finding, is_compared: bool) -> list[tuple[Kind, Change]]:
    """The likeliest first. An edit is also made on all like lines at once."""
    suspects = {each.place for each in (*fault.witnesses, *fault.origins)}
    slots = [slot for slot in draft.slots if draft.places[slot.statement] in suspects]
    slots.sort(key=lambda slot: isinstance(slot.node, ast.Name))  # arithmetic is likelier wrong
    ranked: list[tuple[Kind, Change]] = []
    alike: dict[tuple[Kind, str], Change] = defaultdict(dict)
    for slot in slots:
        exchanged = Kind.AXIS, "all", with_axes_exchanged(slot.node)
        seen = {ast.unparse(slot.node)}
        for kind, how, result in (exchanged, *edits(slot.node, slot.names, slot.is_stop)):
            if (is_compared or kind < Kind.NAME) and (text := ast.unparse(result)) not in seen:
                seen.add(text)
                ranked.append((kind, {slot.node: result}))
                alike[kind, how][slot.node] = result
    ranked += [(k, each) for (k, _), each in alike.items() if len(each) > 1 and k < Kind.CLIP]
    nodes = {slot.node for slot in slots}
    for node in (node for tree in draft.trees.values() for node in ast.walk(tree)):
        match node:
            case ast.Subscript(slice=ast.Tuple([row, col])) if {row, col} <= nodes:
                ranked.append((Kind.AXIS, {row: col, col: row}))
    return sorted(ranked, key=lambda pair: pair[0])


def _exchanged_targets(draft: Draft) -> Iterator[Change]:
    """As in `col, row = cuda.grid(2)`."""
    for statement in draft.places:
        match statement:
            case ast.Assign([ast.Tuple([x, *_, y])], ast.Call(ast.Attribute(attr="grid"))):
                yield {x: y, y: x}


def _guards(draft: Draft, report: Report) -> Iterator[Change]:
    """Leave the kernel before the first access that strays, or else skip each one that does."""
    tests: dict[ast.stmt, dict[str, str]] = defaultdict(dict)  # each with its opposite
    strays = [
        f.witnesses[0] for f in report.faults if f.kind in ("out-of-bounds", "negative-index")
    ]
    for witness in strays:
        name = witness.subject.partition("[")[0]
        for statement in (s for s, place in draft.places.items() if place == witness.place):
            for node in ast.walk(statement):
                if isinstance(node, ast.Subscript) and ast.unparse(node.value) == name:
                    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                    for axis, (part, at) in enumerate(
                        zip(parts, witness.index or (), strict=False)
                    ):
                        index, extent = ast.unparse(part), f"{name}.shape[{axis}]"
                        if at < 0:
                            tests[statement][f"{index} >= 0"] = f"{index} < 0"
                        elif not isinstance(part, ast.Slice | ast.Constant):
                            tests[statement][f"{index} < {extent}"] = f"{index} >= {extent}"
    if not tests or not draft.trees or report.faults[0].pattern == "axes-swapped":
        return
    last = max(tests, key=lambda statement: statement.lineno)
    body = draft.trees[report.kernel.py_func].body
    first_line = min(statement.lineno for statement in tests)
    if last in body and (
        start := next((s for s in body if (s.end_lineno or 0) >= first_line), None)
    ):
        beyond = " or ".join(_one_for_each_index(tests[last]).values())
        yield {start: [ast.parse(f"if {beyond}: return").body[0], start]}
    # An assignment to a variable cannot be skipped: the variable would have no value.
    if not any(isinstance(s, ast.Assign) and isinstance(s.targets[0], ast.Name) for s in tests):
        yield {
            statement: ast.If(parse(" and ".join(_one_for_each_index(each))), [statement], [])
            for statement, each in tests.items()
        }


def _one_for_each_index(tests: dict[str, str]) -> dict[str, str]:
    return dict({test.rpartition(" ")[0]: (test, tests[test]) for test in tests}.values())


def _with_repairs(report: Report, fault: Finding, repairs: tuple[Repair, ...]) -> Report:
    def sentence(repair: Repair) -> str:
        line, (first, *rest) = spell_line(repair.place, fault.home), repair.text.splitlines()
        if not repair.lines:
            return f"Before {line}, add `{first}`."
        return f"Put {line} under `{first}`." if rest else f"Change {line} to `{first}`."

    outcome = "the values are right" if report.compared else "the faults go away"
    caveat = " Values were not compared." * (not report.compared)
    advice = f"{' '.join(map(sentence, repairs))} The check tried that, and {outcome}.{caveat}"
    mended = replace(fault, advice=advice, repairs=repairs)
    if fault.pattern == "missing-guard" and not any(
        word in repair.text for repair in repairs for word in ("if ", "min(")
    ):
        mended = replace(
            mended, pattern=None, explanation=f"{fault.explanation.rpartition('. ')[0]}."
        )
    also = "The change above mends this too."
    return replace(
        report,
        findings=[
            mended if each is fault else replace(each, advice=also) if each.is_fault else each
            for each in report.findings
        ],
    )


def _advised(report: Report, fault: Finding, advice: str) -> Report:
    findings = [replace(f, advice=advice.strip()) if f is fault else f for f in report.findings]
    return replace(report, findings=findings)
