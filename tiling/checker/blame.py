"""Follow a fault's index back to the lines that computed it, with one guilty thread's values."""

from dataclasses import replace

import numpy as np

from tiling.checker.dependence import sources
from tiling.checker.report import Finding, Report, Witness
from tiling.checker.shadow import SHADOW
from tiling.checker.strides import with_short_strides
from tiling.checker.unread_inputs import with_unread_inputs
from tiling.emulator.flow import Statement
from tiling.emulator.program import program_for
from tiling.emulator.sites import ACCESSES, Layout
from tiling.source import Place
from tiling.tracing import formulas
from tiling.tracing.replay import Replay

_OF_INDICES = (
    *("out-of-bounds", "negative-index", "unwritten-output", "race"),
    *("uninitialized-read", "wrong-value"),
)
_OTHER_CAUSES = (
    *("missing-barrier", "missing-fence", "lost-update", "in-place", "aliased", "no-write"),
    *("output-not-cleared", "overflow", "truncated", "shared-too-small", "too-few-generators"),
    *("too-few-axes", "unset-variable", "partial-results"),
)
_MOST_LINES = 14
_MOST_ROWS = 50_000


def index_fault(report: Report) -> Finding | None:
    """The first finding, if a wrong index may be behind it."""
    for finding in (*report.faults, *report.warnings):
        if finding.is_fault or finding.pattern not in (None, "same-value"):
            is_ours = finding.kind in _OF_INDICES and finding.pattern not in _OTHER_CAUSES
            return finding if is_ours else None
    return None


def blamed(report: Report) -> Report:
    """Add the causes that take another run to find. Only a report that is shown needs them."""
    if not report.ran:
        return report
    layout = program_for(report.kernel, report.args, SHADOW).layout
    return _with_origins(with_unread_inputs(with_short_strides(report, layout), layout))


def _with_origins(report: Report) -> Report:
    if not (fault := index_fault(report)):
        return report
    replay = Replay(report.launch, report.out)
    places = _lines_behind(fault, replay.layout)
    if not places:
        return report
    culprit = _culprit(report, fault)
    values = _values(replay, culprit)
    who = (culprit.block, culprit.thread) if values.keys() & places else (None, None)
    origins = tuple(
        Witness(place, *who, subject=", ".join(values.get(place, {}).values())) for place in places
    )
    findings = [replace(f, origins=origins) if f is fault else f for f in report.findings]
    return replace(report, findings=findings)


def _lines_behind(fault: Finding, layout: Layout) -> list[Place]:
    cited = {witness.place for witness in fault.witnesses}
    accesses = [site for site in layout.sites if site.action in ACCESSES]
    if fault.kind == "unwritten-output" and not cited:
        accesses = [site for site in accesses if ACCESSES[site.action] != "reads"]
    elif fault.kind not in ("wrong-value", "uninitialized-read"):  # which any access can cause
        accesses = [site for site in accesses if site.place in cited]
        arrays = {fault.array, *(witness.subject.partition("[")[0] for witness in fault.witnesses)}
        accesses = [site for site in accesses if site.array in arrays] or accesses
    accesses.sort(key=lambda site: site.place not in cited)
    statements = sources(layout, (site.statement for site in accesses if site.statement))
    telling = {site.place for site in accesses} | {s.place for s in statements if _is_telling(s)}
    nearest = dict.fromkeys(each.place for each in statements if each.place in telling - cited)
    kept = [place for place in nearest if place.source][:_MOST_LINES]
    return sorted(kept, key=lambda place: (place.file, place.line))


def _is_telling(statement: Statement) -> bool:
    if statement.operation in ("branch", "device function", "return"):
        return True
    target = statement.target
    is_index = target.is_integer or target.type in ("bool", "tuple")
    is_view = target.type == "array" and statement.operation == "load"
    is_parameter = statement.place.source.startswith(("@", "def "))
    return bool(target.name) and (is_index or is_view) and not is_parameter


def _culprit(report: Report, fault: Finding) -> Witness:
    """Of two threads, the later. Where cells are unwritten, the last thread that writes one."""
    if guilty := [witness for witness in fault.witnesses if witness.thread is not None]:
        return guilty[-1]
    shape, cover = report.launch.shape, report.coverage[str(fault.array)]
    block = int(cover.block.max())
    thread = int(np.max(cover.thread, where=cover.block == block, initial=0))
    return Witness(Place("", 0, ""), shape.block_at(max(block, 0)), shape.thread_at(thread))


def _values(replay: Replay, culprit: Witness) -> dict[Place, dict[str, str]]:
    """What each line had last assigned when the thread went wrong, or else first assigns."""
    shape = replay.shape
    log = replay.log(
        shape.block_number(culprit.block), shape.thread_number(culprit.thread), _MOST_ROWS
    )
    values: dict[Place, dict[str, str]] = {}
    for step, row, known in replay.numbers(log):
        if step.verb == "sets" and not step.dtype:
            line = values.setdefault(step.place, {})
            if culprit.index is not None or step.name not in line:
                parts = step.name, formulas.fill(step.formula, known), str(row[0])
                line[step.name] = " = ".join(filter(None, dict.fromkeys(parts)))
        is_access = step.place == culprit.place and step.verb in (culprit.verb, "strays")
        if is_access and _is_at(
            replay.index(step, row), culprit.index or (), step.verb == "strays"
        ):
            return values
    return values if culprit.index is None else {}


def _is_at(found: tuple[int, ...], wanted: tuple[int, ...], is_stray: bool) -> bool:
    """A log has the first two indices of a stray, and a negative index only as it wrapped."""
    if is_stray and len(found) < min(len(wanted), 2):  # C's is flat, and the first stray is the one
        return True
    pairs = zip(found, wanted, strict=False)
    return all(one == other or (other < 0 and not is_stray) for one, other in pairs)
