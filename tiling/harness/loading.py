"""Finding the kernel that `file.py:name` means, without running the file's host code."""

import ast
import dis
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from unittest import mock

import numba.cuda

from tiling.device import emulated
from tiling.device.probe import probe_gpu

_IMPORTS = (ast.Import, ast.ImportFrom)


def resolve(text: str) -> Any:
    """What `file.py:name` defines. Any other text is left as it is, to name a kernel of the kit."""
    file, colon, name = text.rpartition(":")
    if text.lower().endswith((".py", ".ipynb")):
        raise ValueError(f"Add the kernel's name to {text}, as in kernels.py:matmul.")
    if not colon:
        return text
    path = Path(file).expanduser().absolute()
    if path.suffix.lower() == ".ipynb":
        raise ValueError(f"{file} is a notebook. Call tiling.inspect or tiling.sweep inside it.")
    source = path.read_bytes()  # so that Python itself sees to the BOM and the encoding
    try:
        statements = ast.parse(source, str(path)).body
        module = _run(_needed_for(name, statements), path)
    except (Exception, SystemExit) as error:  # the file is the learner's, and can raise anything
        raise ValueError(
            f"Cannot load {name} from {file}: {type(error).__name__}: {error}. Mend the file first."
        ) from error
    if not callable(found := getattr(module, name, None)):
        defined = [each.name for each in statements if isinstance(each, ast.FunctionDef)]
        raise ValueError(
            f"{file} defines no kernel {name!r} at its top level. "
            f"Its functions are: {', '.join(defined) or 'none'}."
        )
    return found


def _needed_for(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """The top-level statements that make `name`, or something that it uses, in their order."""
    statements = [each for each in statements if not _is_main_guard(each)]
    imports = [each for each in statements if isinstance(each, _IMPORTS)]
    modules = {name for each in imports for name in _names(each, "STORE_NAME")}
    kept: list[ast.stmt] = [each for each in imports if _is_blanket(each)]
    kept += [each for each in statements if "sys.path" in ast.unparse(each).partition("(")[0]]
    wanted = {name}
    while True:
        wanted = wanted.union(*(_names(each, "LOAD_NAME", "LOAD_GLOBAL") for each in kept))
        more = [
            each
            for each in statements
            if each not in kept
            and wanted & (_names(each, "STORE_NAME") | (_changed_by(each) - modules))
        ]
        if not more:
            return [each for each in statements if each in kept]
        kept += more


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__ == " in ast.unparse(statement.test)


def _is_blanket(statement: ast.Import | ast.ImportFrom) -> bool:
    return getattr(statement, "module", "") == "__future__" or statement.names[0].name == "*"


def _names(statement: ast.stmt, *operations: str) -> set[str]:
    def walk(code: CodeType) -> Iterator[str]:
        yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from walk(constant)

    return set(walk(compile(ast.Module([statement], []), "", "exec", dont_inherit=True)))


def _changed_by(statement: ast.stmt) -> set[str]:
    """The names whose objects it alters, as `table[0] = 1` and `table.sort()` do."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return set()
    changed = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            if isinstance(node.value.func, ast.Attribute) and node.value.func.attr != "forall":
                changed.add(ast.unparse(node.value.func.value))
        elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            changed.add(ast.unparse(node.value))
    return changed


def _run(statements: list[ast.stmt], path: Path) -> ModuleType:
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    code = compile(ast.Module(statements, []), str(path), "exec", dont_inherit=True)
    with mock.patch.object(sys, "path", [str(path.parent), *sys.path]), _lazy_signatures():
        exec(code, vars(module))
    return module


@contextmanager
def _lazy_signatures() -> Iterator[None]:
    """Numba compiles a kernel with a signature at once, which fails without a GPU."""
    if probe_gpu().works:
        yield
        return
    with mock.patch.object(numba.cuda, "jit", emulated.jit):
        yield
