"""How often does `check` name the line that is wrong, and how often does it offer a repair?

    python benchmarks/blame_rate.py [mutants of each kernel] [seed]

Each mutant has one seeded slip in the index arithmetic of a kernel of the ladder, or of an
exercise's solution. Those that do not compile, or that are still right, are not counted.
"""

import ast
import inspect
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import tiling
from tiling.checker.repairs.drafts import with_repairs
from tiling.course.cases import Launch
from tiling.course.exercises import EXERCISES
from tiling.source import keep_source

SLIPS = [
    *((r"\.x\b", ".y"), (r"\.y\b", ".x"), ("blockDim", "gridDim"), ("blockIdx", "threadIdx")),
    *((" < ", " <= "), (" >= ", " > "), (r" \+ ", " - "), (r" \* ", " + "), (r" \+ ", " * ")),
    *((" // ", " % "), (" % ", " // "), (r" \* \w+\b(?![.\[(])", ""), (r" \+ \w+\b(?![.\[(])", "")),
    *((r"\[0\]", "[1]"), (r"\[1\]", "[0]"), (r"(?<=\w)\]", " + 1]"), (r"(?<=\w)\]", " - 1]")),
    (r"(?<!\w)\(([^(),]+)\) \*", r"\1 *"),
    (r"min\(([^,]+), [^,()]+\)", r"\1"),
    (r"\[(\w+), (\w+)\]", r"[\2, \1]"),
    *(
        (a, b)
        for pair in ("row col", "width height", "tx ty")
        for a, b in (pair.split(), pair.split()[::-1])
    ),
]
Check = Callable[[str], Any]


def mutants(source: str, rng: random.Random) -> Iterator[tuple[int, str]]:
    """Each line's number, with the source that has a slip there."""
    lines, found = source.splitlines(), []
    for number, start, end in index_arithmetic(source):
        line = lines[number - 1]
        for old, new in SLIPS:
            for match in re.compile(old).finditer(line, start, end):
                found.append(
                    (number, line[: match.start()] + match.expand(new) + line[match.end() :])
                )
    found = list(dict.fromkeys(found))
    for number, line in rng.sample(found, len(found)):
        yield number, "\n".join([*lines[: number - 1], line, *lines[number:]])


def index_arithmetic(source: str) -> Iterator[tuple[int, int, int]]:
    """The line and columns of subscripts, ranges, tests, and values that read no cell."""
    for kernel in ast.walk(ast.parse(source)):
        if isinstance(kernel, ast.FunctionDef) and "jit" in ast.unparse(kernel).split("def ")[0]:
            for node in ast.walk(kernel):
                if isinstance(node, ast.Assign) and isinstance(
                    node.targets[0], ast.Name | ast.Tuple
                ):
                    node = node.value
                    if re.search(r"(?<!shape)\[|array\(", ast.unparse(node)):
                        continue
                elif isinstance(node, ast.For):
                    node = node.iter
                elif not isinstance(node, ast.Subscript | ast.Compare):
                    continue
                if node.lineno == node.end_lineno:
                    yield node.lineno, node.col_offset, node.end_col_offset or 0


def check_rung(name: str, source: str) -> Any:
    a, b = (np.random.default_rng(0).random(size, np.float32) for size in ((21, 19), (19, 37)))
    c, rung = np.full((21, 37), np.nan, np.float32), tiling.KERNELS[name]
    setup = rung.configure(c.shape, np.float32, block=None if name == "tuned" else (8, 4))
    keep_source(file := f"<mutant {hash(source)}>", source)
    exec(compile(source, file, "exec"), names := {})
    sizes = {"shared": setup.block, "register": (setup.block, setup.tile), "tuned": ()}
    kernel = names[f"make_{name}"](*sizes[name], np.float32) if name in sizes else None
    launch = replace(setup, kernel=kernel or names[f"matmul_{name}"]).launch(a, b, c)
    return tiling.check(*launch[:3], *launch.args, out=c, expected=a @ b, max_steps=10**6)


def check_answer(exercise: Any, source: str) -> Any:
    views = exercise.check(exercise.define(source)).views
    return views[0] if views else None


def subjects() -> Iterator[tuple[str, str, str, Check]]:
    for name in tiling.KERNELS:
        source = inspect.getsource(sys.modules[f"tiling.kernels.{name}"])
        yield "ladder", name, source, partial(check_rung, name)
    for name, exercise in EXERCISES.items():
        if isinstance(next(iter(exercise.cases(np.random.default_rng(0)))), Launch):
            yield "exercises", name, exercise.solution, partial(check_answer, exercise)


def survey(source: str, check: Check, count: int, rng: random.Random) -> Counter[str]:
    tally: Counter[str] = Counter()
    for number, mutant in mutants(source, rng):
        began = time.perf_counter()
        report = check(mutant)
        if report is None or report.ok or not report.ran:
            continue
        first = report.faults[0]
        cited = [each.place.line for each in (*first.witnesses, *first.origins, *first.repairs)]
        tally.update(mutants=1, named=number in cited, lines=len(set(cited)))
        tally.update(milliseconds=round(1000 * (time.perf_counter() - began)))
        if first.repairs:
            tally.update(offered=1, works=check(with_repairs(mutant, first.repairs)).ok)
            tally.update(on_that_line=[each.place.line for each in first.repairs] == [number])
        if number not in cited:
            print(f"  missed: {mutant.splitlines()[number - 1].strip()} ({first.kind})")
        if tally["mutants"] == count:
            break
    return tally


if __name__ == "__main__":
    count, seed = (*map(int, sys.argv[1:]), *(8, 0)[len(sys.argv) - 1 :])
    totals = {"ladder": Counter[str](), "exercises": Counter[str]()}
    for group, name, source, check in subjects():
        totals[group] += (tally := survey(source, check, count, random.Random(f"{name} {seed}")))
        print(name, dict(tally), flush=True)
    for group, tally in totals.items():
        n = tally["mutants"]
        print(
            f"{group}: {n} mutants. The first fault names the line in {tally['named'] / n:.0%}, "
            f"among {tally['lines'] / n:.1f} lines. It offers a repair in "
            f"{tally['offered'] / n:.0%}, "
            f"of that line alone in {tally['on_that_line'] / n:.0%}; {tally['works']} of "
            f"{tally['offered']} work. A check takes {tally['milliseconds'] / n / 1000:.1f} s."
        )
