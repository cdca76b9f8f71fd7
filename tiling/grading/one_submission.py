"""Grading one submission: a child process attempts each exercise, and this process marks it."""

import json
import re
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiling.course import Attempt, Exercise
from tiling.grading.assignment import Assignment, Grade, Mark
from tiling.grading.canvas_and_moodle import original_name
from tiling.grading.submissions import Submission
from tiling.grading.supervisor import Child, StoppedError, scratch_folder
from tiling.io.files import decode
from tiling.io.notebooks import read_cells

MAX_VERSIONS = 5  # different answers to one exercise, in different files
MAX_TRIES = 4  # of one answer, as statements that never end are left out one by one
MAX_FEEDBACK = 20_000  # characters for one exercise
_FILE_NAME = re.compile(r"""["'](?:\./)?(\w[\w ./-]{0,200}\.\w+)["']""")


def examine(submission: Submission, assignment: Assignment, cancelled: threading.Event) -> Grade:
    documents, problems = {}, list(submission.problems)
    for name, content in submission.files.items():
        try:
            documents[name] = read_cells(name, content)
        except ValueError as error:
            problems.append(f"Cannot read {name}: {error}")
    marks = {
        name: _nothing(exercise, "unreadable", "No file could be read.")
        for name, exercise in assignment.exercises.items()
    }
    if documents:
        with scratch_folder() as scratch:
            examination = _Examination(Path(scratch), documents, assignment, cancelled)
            try:
                survey = examination.ask()
                problems += survey["errors"]
                for name, exercise in assignment.exercises.items():
                    candidates = survey["candidates"][name]
                    candidates = _latest(candidates) if submission.student else candidates
                    marks[name] = examination.best_mark(exercise, candidates)
            except StoppedError as error:
                problems.append(f"Cannot read the code: the process that read it {error}.")
            finally:
                examination.close()
    if not problems and all(mark.mistakes == ("missing",) for mark in marks.values()):
        for name, cells in documents.items():
            what = (
                "defines none of the answers" if "".join(cells.values()).strip() else "has no code"
            )
            problems.append(f"{name} {what}. Save your work, and hand in the right file.")
    fingerprint = assignment.fingerprint(submission.digest())
    return Grade(submission.name, fingerprint, marks, tuple(problems))


def _latest(candidates: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    """Of the uploads of one file, the first, which is the latest."""
    found: dict[str, tuple[str, bool]] = {}
    for candidate in candidates:
        found.setdefault(original_name(candidate[0]), candidate)
    return list(found.values())


def _handouts(assignment: Assignment, documents: dict[str, dict[str, str]]) -> list[str]:
    """The teacher's data files: those that are listed, and those that any of the code names."""
    if not (file := assignment.file):
        return []
    texts = [decode(file.read_bytes()), *(t for each in documents.values() for t in each.values())]
    named = {name for text in texts for name in _FILE_NAME.findall(text)}
    found = {name for name in named if not name.endswith(".py") and ".." not in name}
    listed = {name for each in assignment.exercises.values() for name in each.files}
    return sorted(name for name in found | listed if (file.parent / name).is_file())


def _nothing(exercise: Exercise, mistake: str, reason: str) -> Mark:
    summary = f"{exercise.name}: 0 of {exercise.max_score:g} points"
    return Mark(0, exercise.max_score, (mistake,), f"{summary}\n{reason}")


class _Examination:
    """Starts a new process whenever the last one has been stopped."""

    def __init__(
        self,
        scratch: Path,
        documents: dict[str, dict[str, str]],
        assignment: Assignment,
        cancelled: threading.Event,
    ) -> None:
        self._scratch, self._assignment, self._cancelled = scratch, assignment, cancelled
        self._job = {
            "documents": documents,
            "file": assignment.file and str(assignment.file.resolve()),
            "exercises": list(assignment.exercises),
            "handouts": _handouts(assignment, documents),
            "scratch": str(scratch),
            "seed": assignment.seed,
            "time_limit_s": assignment.time_limit_s,
        }
        self._child: Child | None = None
        self._has_run_answers = False
        self._skipped: dict[str, str] = {}  # why, by the statement's place

    def ask(self, **request: Any) -> dict[str, Any]:
        if self._child is None:
            # A folder each, so that what an answer leaves behind cannot hinder the next.
            job = Path(tempfile.mkdtemp(dir=self._scratch), "job.json")
            job.write_text(json.dumps(self._job), encoding="ascii")
            self._child = Child(job, self._assignment, self._cancelled)
        try:
            return self._child.ask(skipped=list(self._skipped), **request)
        except StoppedError:
            self.close()
            raise

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._has_run_answers = None, False

    def best_mark(self, exercise: Exercise, candidates: list[tuple[str, bool]]) -> Mark:
        marks = []
        for document, is_stub in candidates[:MAX_VERSIONS]:
            mark = self._mark(exercise, document)
            if is_stub and not mark.score:
                mark = _nothing(exercise, "not-attempted", "The stub is as it was handed out.")
            marks.append(_noted(mark, [f"Graded from {document}."]))
            if mark.score == mark.max_score:
                break
        if not marks:
            reason = f"Nothing called {exercise.name} is defined at the top level of any file."
            return _nothing(exercise, "missing", reason)
        return max(marks, key=lambda mark: mark.score)

    def _mark(self, exercise: Exercise, document: str) -> Mark:
        for _ in range(MAX_TRIES):
            is_fresh, self._has_run_answers = not self._has_run_answers, True
            try:
                return self._judge(exercise, self.ask(exercise=exercise.name, document=document))
            except StoppedError as error:
                mark = _nothing(exercise, error.mistake, f"The answer {error}.")
                if not is_fresh and error.mistake != "time-limit":
                    continue  # an earlier answer may have done the damage
                if not error.place:
                    break
                self._skipped[error.place] = f"{error.place}: left out, because it {error}"
        return mark

    def _judge(self, exercise: Exercise, reply: dict[str, Any]) -> Mark:
        try:
            attempt, errors = Attempt.from_json(reply["attempt"]), list(map(str, reply["errors"]))
        except (KeyError, TypeError, ValueError):
            self.close()
            raise StoppedError("crash", "sent something other than a result") from None
        result = exercise.mark(attempt, self._assignment.seed)
        mark = Mark(result.score, result.max_score, result.mistakes, result.feedback)
        return mark if result.passed else _noted(mark, [*errors, *self._skipped.values()])


def _noted(mark: Mark, notes: Iterable[str]) -> Mark:
    return replace(mark, feedback="\n".join([mark.feedback, *notes])[:MAX_FEEDBACK])
