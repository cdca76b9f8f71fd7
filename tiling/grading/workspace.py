"""Getting answers out of one submission's documents. This runs the student's code."""

import ast
import importlib
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tiling.course import Attempt, Exercise
from tiling.course.exercise import cell_of
from tiling.io.needed_statements import Document, Statement
from tiling.io.notebooks import parse_cell, written_module


class Workspace:
    def __init__(
        self, documents: Mapping[str, Mapping[str, str]], handouts: Path | None = None
    ) -> None:
        """`handouts` is the teacher's folder, whose modules can be imported."""
        self._documents, self._handouts = documents, handouts
        self._parsed = {name: Document(cells) for name, cells in documents.items()}

    def syntax_errors(self) -> list[str]:
        return [error for parsed in self._parsed.values() for error in parsed.syntax_errors]

    def candidates(self, exercise: Exercise) -> list[tuple[str, bool]]:
        """Each document with an answer of its own, and whether that is the stub. Stubs are last."""
        stub = {ast.dump(node) for node in parse_cell(cell_of(exercise.stub))[0]}
        found: dict[tuple[str, ...], tuple[str, bool]] = {}
        for document, parsed in self._parsed.items():
            if definition := parsed.definition(exercise.name):
                code = (ast.dump(each.node) for each in parsed.needed_for(exercise.name))
                folder = document.rpartition("/")[0]  # which decides what its imports mean
                found.setdefault((folder, *code), (document, ast.dump(definition.node) in stub))
        return sorted(found.values(), key=lambda candidate: candidate[1])

    def attempt(
        self,
        exercise: Exercise,
        seed: int,
        document: str,
        skipped: Collection[str],
        announce: Callable[[str | None], None],
    ) -> tuple[Attempt, list[str]]:
        """Gives the errors of the statements too. `announce` is told the place of each."""
        parsed = self._parsed[document]
        needed = parsed.needed_for(exercise.name)
        if unsettled := parsed.unsettled(exercise.name):  # only running it tells the value
            needed = parsed.needed_for(exercise.name, also=unsettled[0])
        namespace: dict[str, Any] = {"__name__": "__main__", **exercise.constants}
        with self._modules_beside(document) as folder:
            namespace["__file__"] = str(folder / "submission.py")
            errors = _run(
                [each for each in needed if each.place not in skipped], namespace, announce
            )
            announce(None)
            if exercise.name not in namespace:
                return Attempt(error=f"The lines that define {exercise.name} failed."), errors
            return exercise.attempt(namespace[exercise.name], seed), errors

    @contextmanager
    def _modules_beside(self, document: str) -> Iterator[Path]:
        """Lets the document import the scripts in its folder, and those that its cells write."""
        prefix = document[: document.rfind("/") + 1]
        modules = {
            name.removeprefix(prefix): cells[name]
            for name, cells in self._documents.items()
            if name.startswith(prefix) and name.endswith(".py") and name in cells
        }
        modules.update(filter(None, map(written_module, self._documents[document].values())))
        folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        for name, source in modules.items():
            # Such a path cannot lead out of the folder, and no other can be imported.
            if all(part.isidentifier() for part in name.removesuffix(".py").split("/")):
                with suppress(OSError):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_text(source, encoding="utf-8", errors="replace")
        search_path, loaded = sys.path[:], set(sys.modules)
        # Last, so that a student's numba.py hides nothing.
        folders = tuple(str(each) for each in (folder, self._handouts) if each)
        sys.path += folders
        importlib.invalidate_caches()
        try:
            yield folder
        finally:
            sys.path[:] = search_path
            for name in set(sys.modules) - loaded:
                if str(getattr(sys.modules[name], "__file__", "")).startswith(
                    str(folder)
                ) or _is_in(name, self._handouts):
                    del sys.modules[name]


def _run(
    statements: list[Statement], namespace: dict[str, Any], announce: Callable[[str], None]
) -> list[str]:
    """Cells may have been moved, so a statement that lacks a name is tried again afterwards."""
    errors: dict[Statement, BaseException] = {}
    bound_by: dict[str, int] = {}
    waiting = list(enumerate(statements))
    while waiting:
        for number, statement in waiting:
            errors.pop(statement, None)
            later = {
                name: namespace[name]
                for name in statement.binds
                if bound_by.get(name, -1) > number and name in namespace
            }
            announce(statement.place)
            try:
                exec(statement.code, namespace)
            except BaseException as error:
                errors[statement] = error
            else:
                bound_by.update(dict.fromkeys(statement.binds - set(later), number))
            namespace.update(later)  # the last definition still wins
        again = [each for each in waiting if isinstance(errors.get(each[1]), NameError)]
        waiting = again if len(again) < len(waiting) else []
    return [f"{each.place}: {type(error).__name__}: {error}" for each, error in errors.items()]


def _is_in(module: str, folder: Path | None) -> bool:
    """The next document may have a module of that name beside it."""
    return bool(folder and (folder / f"{module}.py").is_file())
