"""The checker's repairs, for C. An index in C reads just as in Python, but for `/` and `&&`."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tiling.checker.repairs.drafts import Change, Draft, Slot
from tiling.checker.repairs.edits import operands, parse
from tiling.checker.report import Repair
from tiling.source import Place

# What may be a whole expression: it follows one of the first marks, and ends at one of the second.
_BEGINS = re.compile(r"(?<![=!<>])=(?!=)|\[|;|&&|\|\||\b(?:if|while)\s*\(|\breturn\b")
_ENDS = re.compile(r"[;,\])?]|&&|\|\|")
_REGISTER = re.compile(r"(threadIdx|blockIdx|blockDim|gridDim)\.[xyz]")
_DECLARED = re.compile(r"\b(?:int|uint|unsigned|size_t|long)\s+(\w+)|,\s*(\w+)\s*=")
_MACRO = re.compile(r"(?m)^\s*(?:#\s*define|const(?:expr)?\s+int)\s+(\w+)[\s=]+\d+\s*(;|//|$)")


class CDraft(Draft):
    def __init__(self, kernel: Any) -> None:
        self.trees, self.places, self.slots = {}, {}, []
        self._kernel, self._lines = kernel, kernel.request.text.split("\n")
        self._spans: dict[ast.expr, tuple[int, int, int]] = {}  # a line, and two columns
        macros = [found[1] for found in _MACRO.finditer(kernel.request.text)]
        for function in kernel.translation.functions.values():
            if function.place.file == kernel.request.file:
                self._read_lines(function.place, function.last_line, macros)

    def _read_lines(self, start: Place, last: int, macros: list[str]) -> None:
        scopes = [macros[:]]  # the integers that each pair of braces declares
        for number in range(start.line, last + 1):
            line, statement = self._lines[number - 1].partition("//")[0], ast.Pass(lineno=number)
            self.places[statement] = replace(start, line=number)
            names = [name for scope in scopes[::-1] for name in scope[::-1]]
            found = _DECLARED.findall(line)  # those after a comma count only after an integer
            declared = ["".join(each) for each in found] if found and found[0][0] else []
            for begin, end, node in _expressions(line, {*names, *declared}):
                self.slots.append(Slot(node, statement, names, is_stop=False))
                self._spans[node] = number, begin, end
            if re.match(r"\s*for\b", line) and "{" not in line:
                continue  # where its counter's scope ends is not plain
            is_header = number == start.line or "{" not in line
            scopes[-1] += declared * is_header
            for brace in re.findall("[{}]", line):
                scopes = (
                    [*scopes, declared * (not is_header)] if brace == "{" else scopes[:-1] or [[]]
                )

    def _changed_lines(self, change: Change) -> dict[int, str]:
        lines: dict[int, str] = {}
        for node in sorted(change, key=self._spans.__getitem__, reverse=True):
            number, begin, end = self._spans[node]
            text = (
                ast.unparse(change[node])
                .replace("//", "/")
                .replace("_evaluate", "(int)__tiling_evaluate")
            )
            line = lines.get(number, self._lines[number - 1])
            lines[number] = line[:begin] + text + line[end:]
        return lines

    def kernel(self, change: Change, **extra: Any) -> Any:
        changed = self._changed_lines(change)
        text = "\n".join(changed.get(n, line) for n, line in enumerate(self._lines, 1))
        return self._kernel.with_text(
            text, **{name.lstrip("_"): value for name, value in extra.items()}
        )

    def repairs(self, change: Change) -> tuple[Repair, ...]:
        places = {place.line: place for place in self.places.values()}
        changed = sorted(self._changed_lines(change).items())
        return tuple(Repair(places[n], 1, line.partition("//")[0].strip()) for n, line in changed)


def _expressions(line: str, integers: set[str]) -> Iterator[tuple[int, int, ast.expr]]:
    def is_integer(node: ast.expr) -> bool:
        text = ast.unparse(node)
        is_leaf = text in integers or text.isdigit() or _REGISTER.fullmatch(text)
        return all(map(is_integer, operands(node))) if operands(node) else bool(is_leaf)

    done = 0
    for begin in (found.end() for found in _BEGINS.finditer(line)):
        if (
            begin < done
            or "__shared__" in line
            or re.match(r"\s*(const\s+)?(float|double)\b[^=]*$", line)
        ):
            continue
        for end in (found.start() for found in _ENDS.finditer(line, begin)):
            try:
                node = parse((text := line[begin:end]).replace("/", "//").strip())
            except (SyntaxError, ValueError):
                continue
            if is_integer(node) and "++" not in text and "--" not in text and len(text) < 120:
                yield begin + len(text) - len(text.lstrip()), begin + len(text.rstrip()), node
                done = end
            break
