"""Choosing the statements of a notebook or script that an answer needs, and no others."""

import ast
import linecache
from collections.abc import Mapping

from tiling.course.grading.parsing import parse_cell
from tiling.course.grading.statements import IMPORTS, Statement, compile_statement


class Program:
    """The statements of one document, from top to bottom."""

    def __init__(self, cells: Mapping[str, str]) -> None:
        self.statements: list[Statement] = []
        self.syntax_errors: list[str] = []
        for label, source in cells.items():
            # The checker quotes lines from here, as it does for a live notebook.
            linecache.cache[label] = len(source), None, source.splitlines(keepends=True), label
            nodes, errors = parse_cell(source)
            for node in nodes:
                try:
                    self.statements.append(compile_statement(node, label))
                except SyntaxError as error:
                    errors.append(error)
                except (ValueError, RecursionError) as error:
                    errors.append(SyntaxError(str(error)))
            self.syntax_errors += [
                f"{label}, line {error.lineno or 1}: SyntaxError: {error.msg}" for error in errors
            ]
        self._writes = self._find_writes()

    def definition(self, name: str) -> Statement | None:
        """The last statement that binds the name."""
        return next((each for each in reversed(self.statements) if name in each.binds), None)

    def needed_for(self, name: str) -> list[Statement]:
        """What makes `name`, and all that it uses, in their order."""
        moment = self._first_use(name)
        earlier, later = self.statements[:moment], self.statements[moment:]
        kept = {each for each in self.statements if _may_supply_anything(each)}
        wanted = [name, *(read for each in kept for read in each.reads)]
        seen = set()
        while wanted:
            if (current := wanted.pop()) in seen:
                continue
            seen.add(current)
            is_bound = any(current in each.binds | each.rebinds for each in earlier)
            for each in earlier if is_bound else later:
                if current in self._writes[each]:
                    kept.add(each)
                    wanted += each.reads
        return [each for each in self.statements if each in kept]

    def _first_use(self, name: str) -> int:
        """Numba fixes a kernel's constants when it first runs, so later values of them are moot."""
        last = self.definition(name)
        start = self.statements.index(last) + 1 if last else 0
        users = {name}
        for index, each in enumerate(self.statements[start:], start):
            if users & each.reads:
                if each.is_definition:
                    users |= each.binds
                elif any(isinstance(node, ast.Call) for node in ast.walk(each.node)):
                    return index
        return len(self.statements)

    def _find_writes(self) -> dict[Statement, frozenset[str]]:
        """The names whose values may differ after each statement."""
        mutable = frozenset().union(
            *(each.binds | each.rebinds for each in self.statements if _may_bind_mutable(each))
        )
        # A function's effects belong to the statements that call it, however indirectly.
        effects: dict[str, frozenset[str]] = {}

        def effects_of(each: Statement) -> frozenset[str]:
            called = (effects[name] for name in each.reads if name in effects)
            return each.rebinds.union(each.alters & mutable, *called)

        before = None
        while effects != before:
            before = dict(effects)
            for each in self.statements:
                for name in each.binds if each.is_definition else ():
                    effects[name] = effects_of(each).union(effects.get(name, ()))
        return {
            each: each.binds if each.is_definition else each.binds | effects_of(each)
            for each in self.statements
        }


def _may_supply_anything(statement: Statement) -> bool:
    node = statement.node
    if isinstance(node, ast.ImportFrom):
        return node.names[0].name == "*"
    return isinstance(node, ast.Expr) and ast.unparse(node).startswith("sys.path.")


def _may_bind_mutable(statement: Statement) -> bool:
    """Passing a module, a function or a number to a demonstration does not change it."""
    node = statement.node
    if isinstance(node, ast.FunctionDef):
        return bool(statement.rebinds)
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        plain = (ast.Constant, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
        return not all(isinstance(part, (*plain, ast.Load)) for part in ast.walk(node.value))
    return not isinstance(node, IMPORTS)
