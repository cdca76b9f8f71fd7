"""Time the grading of 10 different full submissions on two cores, confined and not.

Each is the solved lessons, with other names for its variables, so that no two compile alike.
"""

import ast
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tiling.course import EXERCISES

TARGET_S, CLASS_SIZE, CORES = 30 * 60, 100, 2


def tiling_command(*args: object) -> None:
    subprocess.run([sys.executable, "-m", "tiling", *map(str, args)], check=True)


def personalised(source: str, student: int) -> str:
    """The cell, with the student's number on each local variable of an answer."""
    if not any(f"def {name}(" in source for name in EXERCISES):
        return source
    tree = ast.parse(source)
    for function in (each for each in tree.body if isinstance(each, ast.FunctionDef)):
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        own -= {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
        for name in names:
            name.id += f"_{student}" if name.id in own else ""
    return ast.unparse(tree)


def hand_in(lessons: Path, folder: Path, student: int) -> None:
    folder.mkdir(parents=True)
    for lesson in lessons.glob("*.ipynb"):
        notebook = json.loads(lesson.read_bytes())
        for cell in notebook["cells"]:
            if cell["cell_type"] == "code":
                cell["source"] = personalised("".join(cell["source"]), student)
        (folder / lesson.name).write_text(json.dumps(notebook))


def timed(*options: object, grades: Path) -> tuple[float, int]:
    """The seconds that grading takes, and how many earn full marks."""
    start = time.perf_counter()
    tiling_command("grade", *options, "--csv", grades)
    seconds, rows = time.perf_counter() - start, csv.DictReader(grades.read_text().splitlines())
    return seconds, sum(row["score"] == row["max_score"] for row in rows)


def main(count: int = 10) -> None:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        process.cpu_affinity(process.cpu_affinity()[:CORES])
    with tempfile.TemporaryDirectory() as scratch:
        lessons, submissions = Path(scratch, "a"), Path(scratch, "b")
        tiling_command("course", lessons, "--solutions")
        for student in range(count):
            hand_in(lessons, submissions / f"student {student}", student)
        options = submissions, "--jobs", CORES, "--seed", 1, "--no-progress"
        seconds, full = timed(*options, grades=Path(scratch, "confined.csv"))
        free_seconds, _ = timed(*options, "--unconfined", grades=Path(scratch, "unconfined.csv"))
    scaled = seconds * CLASS_SIZE / count
    print(f"{count} submissions of {len(EXERCISES)} exercises, {full} with full marks")
    print(f"Measured on {CORES} cores: {seconds:.0f} s confined, {free_seconds:.0f} s unconfined")
    print(f"Confinement makes it {seconds / free_seconds:.2f} times as long.")
    print(f"Scaled to {CLASS_SIZE}: {scaled / 60:.1f} min, {scaled / TARGET_S:.2f} of the target.")
    sys.exit(full < count or scaled > TARGET_S)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
