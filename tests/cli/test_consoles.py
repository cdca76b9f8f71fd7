"""The commands as Windows meets them: paths with spaces, and pipes that are not UTF-8."""

import os
import subprocess
import sys

import pytest

import tiling
from tiling.course.exercise import PRELUDE
from tiling.course.exercises import EXERCISES

RACY = """
import numpy as np
from numba import cuda

@cuda.jit
def подсчёт(总数):
    总数[0] += 1  # π

подсчёт[2, 4](np.zeros(1))
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my labs é").mkdir()
    return folder


def run(folder, *arguments):
    environment = os.environ | {"PYTHONIOENCODING": "cp437", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "tiling", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=300)
    assert b"Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout.decode("cp437")


def test_check_reports_names_that_the_console_cannot_spell(folder):
    (folder / "lab one.py").write_text(RACY, encoding="utf-8")
    status, output = run(folder, "check", "lab one.py", "--html", "the page.html")
    assert status == 1 and "[race]" in output and (folder / "the page.html").stat().st_size


def test_bench_prints_its_table_and_saves_its_rows(folder):
    status, output = run(folder, "bench", "--sizes", "16", "--csv", "my times.csv")
    assert status == 0 and "predicted" in output
    assert set(tiling.harness.read_results(folder / "my times.csv")["status"]) == {"ok"}


def test_grade_marks_a_hand_in(folder):
    (folder / "hand ins").mkdir()
    answer = f"{PRELUDE}\n{EXERCISES['add_vectors'].solution}"
    (folder / "hand ins" / "Zoë Ng 李.py").write_text(answer, encoding="utf-8")
    command = ["grade", "hand ins", "--only", "add_vectors", "--csv", "all marks.csv"]
    if sys.platform == "win32":  # which cannot confine a hand-in
        assert run(folder, *command)[0] == 1 and not (folder / "all marks.csv").exists()
        command.append("--unconfined")
    status, _ = run(folder, *command)
    assert status == 0 and "Zoë Ng 李" in (folder / "all marks.csv").read_text("utf-8-sig")


def test_prefetch_starts_its_worker_processes():
    assert list(tiling.prefetch(lambda n: n * n, range(4), processes=True)) == [0, 1, 4, 9]
