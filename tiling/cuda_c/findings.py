"""The checker's findings in C's words, and its repairs in C's text."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tiling.checker.checked_run import CheckedRun
from tiling.checker.repairs.drafts import Change, Draft, Slot
from tiling.checker.repairs.edits import operands, parse
from tiling.checker.report import Finding, Repair
from tiling.io.display import subscripted
from tiling.launches import WARP_SIZE
from tiling.source import Place

_IN_C = {
    r"cuda\.(syncthreads|syncwarp|threadfence|\w+_sync)": r"__\1",
    r"cuda\.atomic\.add": "atomicAdd",
    r"cuda\.device_array": "cudaMalloc",
    r"send an array of zeros with cuda\.to_device": "clear it with cudaMemset",
    r"a test against \w+\.shape\[\d\]": "a test against the extent",
    r"\(\w+ \+ \d+ - 1\) //": lambda found: found[0][:-1],
    r"Numba widens float32 .* 0\.0\.": "In C, 2.0 is a double, and so is a float times it.",
    r"Write such numbers as .*": "Write such numbers as 2.0f and 0.5f.",
    r"Assign to a subscript of `(\w+)`\. .*": r"Assign to a subscript of `\1`.",
}


def reworded(kernel: Any, finding: Finding, record: CheckedRun) -> Finding:
    if finding.kind == "out-of-bounds":
        finding = _as_row_and_column(finding, record)
    if (
        finding.kind == "race"
        and _is_in_one_warp(finding, record)
        and "volatile" in kernel.request.text
    ):
        finding = replace(
            finding,
            explanation=f"{finding.explanation} `volatile` does not order threads, and since Volta "
            "the threads of a warp no longer run in step.",
            advice="Read into a variable, call __syncwarp(), write, and call __syncwarp() again. "
            "Or pass the values with __shfl_down_sync.",
            pattern="missing-barrier",
        )
    texts = {
        name: getattr(finding, name) for name in ("title", "explanation", "advice", "launch_advice")
    }
    for pattern, words in _IN_C.items():
        texts = {name: re.sub(pattern, words, text) for name, text in texts.items()}  # type: ignore[call-overload]
    return replace(finding, **texts)


def _is_in_one_warp(finding: Finding, record: CheckedRun) -> bool:
    warps = {
        (each.block, record.shape.thread_number(each.thread) // WARP_SIZE)
        for each in finding.witnesses
        if each.thread is not None
    }
    return len(warps) == 1


def _as_row_and_column(finding: Finding, record: CheckedRun) -> Finding:
    """A pointer's index is flat, though its array may have had rows on the host."""
    (witness,) = finding.witnesses
    region = next((each for each in record.observation.regions if each.name == finding.array), None)
    if region is None or witness.index is None or len(witness.index) != 1:
        return finding
    (flat,), name = witness.index, region.name
    witness = replace(witness, subject=subscripted(name, [flat]))
    facts = f"`{name}` has {math.prod(region.shape):,} cells, but the index"
    explanation = re.sub(
        r"^`.*?` has the shape \(\d+,\), but the index on axis 0", facts, finding.explanation
    )
    if len(region.shape) == 2 and region.cells.flags.c_contiguous and region.nbytes:
        row, column = divmod(flat, region.shape[1])
        witness = replace(witness, index=(row, column))
        where = "With {} rows of {}, ".format(*region.shape)
        where += f"{witness.subject} would be row {row}, column {column}."
        explanation = (
            explanation.replace("). ", f"). {where} ", 1)
            if "). " in explanation
            else f"{explanation} {where}"
        )
    if flat < 0:
        advice = "A negative index does not wrap round in C. Test that it is at least 0."
        finding = replace(finding, advice=advice, pattern=None)
    return replace(finding, witnesses=(witness,), explanation=explanation)


# Repairs. An index in C reads just as in Python, but for `/` and `&&`.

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
