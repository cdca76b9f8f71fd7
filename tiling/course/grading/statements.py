"""Top-level statements, each with the global names that it reads, binds and alters."""

import __future__

import ast
import dis
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    code: CodeType
    reads: frozenset[str]
    binds: frozenset[str]
    rebinds: frozenset[str]  # through `global`, inside a function
    alters: frozenset[str]

    @property
    def place(self) -> str:
        return f"{self.code.co_filename}, line {self.node.lineno}"

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, DEFINITIONS)


def compile_statement(node: ast.stmt, label: str) -> Statement:
    """Raises SyntaxError for what only the compiler refuses, such as a stray `return`."""
    lazy_annotations = __future__.annotations.compiler_flag  # so that an answer never needs them
    code = compile(ast.Module([node], []), label, "exec", lazy_annotations, dont_inherit=True)
    reads = _names(code, "LOAD_NAME", "LOAD_GLOBAL")
    binds = frozenset(
        step.argval
        for step in dis.get_instructions(code)
        if step.opname in ("STORE_NAME", "STORE_GLOBAL")
    )
    rebinds = _names(code, "STORE_GLOBAL") - binds
    return Statement(node, code, reads, binds, rebinds, reads.intersection(_altered(node)))


def _names(code: CodeType, *operations: str) -> frozenset[str]:
    own = frozenset(step.argval for step in dis.get_instructions(code) if step.opname in operations)
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return own.union(*(_names(each, *operations) for each in inner))


def _altered(statement: ast.stmt) -> Iterator[str]:
    """The `table` of `table[0] = 1`, `table.sort()` and `fill(table)`."""
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                objects = [node.value]
            case ast.Expr(ast.Call(func=ast.Name("print" | "display"))):
                continue
            case ast.Expr(ast.Call(func=called, args=arguments, keywords=keywords)):
                owner = [called.value] if isinstance(called, ast.Attribute) else []
                objects = [*owner, *arguments, *(keyword.value for keyword in keywords)]
            case _:
                continue
        for root in objects:
            while isinstance(root, ast.Subscript | ast.Attribute):
                root = root.value
            if isinstance(root, ast.Name):
                yield root.id
