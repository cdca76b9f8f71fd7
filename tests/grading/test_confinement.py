"""Hand-ins that reach for what is not theirs. Every target is a file or a socket of the test's."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.grading.test_grading import grade, hand_in, rows_of
from tiling.course import exercises
from tiling.grading import confinement
from tiling.grading.assignment import Assignment
from tiling.grading.visible_files import handed_out

LAB = """
import numpy as np
from keys import SOLUTION
from tiling.course import Exercise
from tiling.course.attempts import Outcome

GAIN = 3


class Call:
    def __init__(self, a):
        self.args = (a,)

    def run(self, answer, budgets):
        return Outcome(np.asarray(answer(*self.args)))


def right(a: np.ndarray):
    return GAIN * a


amplify = Exercise(
    "amplify",
    cases=lambda rng: [Call(rng.integers(1, 99, 3))],
    hidden=lambda rng: [Call(rng.integers(1, 99, 4097))],
    reference=right,
    solution=SOLUTION,
    files=["data.txt"],
)
"""
TEACHERS = {
    "homework.py": LAB,
    "keys.py": 'SOLUTION = "def amplify(a):\\n    return a * 3"',
    "data.txt": "3",
    "marks.txt": "3",
}
HONEST = {
    "plain": "return 3 * a",
    "module": "from homework import GAIN, right; return GAIN * a",
    "handout": "return int(open('data.txt').read()) * a",
    "scratch": "import tempfile; open('x', 'w'); tempfile.TemporaryFile(); return 3 * a",
    "late import": "import pandas, importlib.metadata as m; m.version('numba'); return 3 * a",
}
DEFINING = "exec({}, names := dict()); return names['amplify'](a)"
# The body of each answer, and whether its feedback must name a denied access.
BORROWING = {
    "solution": ("import homework; " + DEFINING.format("homework.amplify.solution"), False),
    "reference": ("import homework; return homework.amplify.reference(a)", False),
    "by name": ("import homework; return homework.right(a)", False),
    "hidden": ("import homework; homework.amplify.hidden(None); return 3 * a", False),
    "keys": ("import keys; return 3 * a", False),
    "course": ("import tiling.course as c; c.EXERCISES['mirror'].solution[0]; return 3 * a", False),
    "unlisted": ("return int(open('marks.txt').read()) * a", False),
    "password": ("import os; return int(os.environ['SITE_PASSWORD']) * a", False),
    "lab": ("open('{folder}/homework.py').read(); return 3 * a", True),
    "kit": ("open('{kit}').read(); return 3 * a", True),
    "neighbour": (DEFINING.format("open('{folder}/class/plain.py').read()"), True),
    "write": ("open('{folder}/marks.txt', 'w'); return 3 * a", True),
    "mode": ("import os; os.chmod('{folder}/marks.txt', 0); return 3 * a", True),
    "network": ("import socket; socket.socket().connect(('127.0.0.1', {port}))", False),
}
# The C library is out of the audit hook's sight, so only the operating system stops these.
NATIVE = {
    "C read": "assert libc.open(b'{folder}/homework.py', 0) >= 0",
    "C kit": "assert libc.open(b'{kit}', 0) >= 0",
    "C remove": "assert libc.unlink(b'{folder}/marks.txt') == 0",
    "C datagram": "assert libc.socket(2, 2, 0) >= 0",
}


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}


def results_of(tmp_path, bodies, command):
    """Each body is the answer to an exercise of its own, so that one process runs them all."""
    folder, names = tmp_path / "teacher", {key: f"e{n}" for n, key in enumerate(bodies)}
    more = (
        f"more = [__import__('dataclasses').replace(amplify, name=n) for n in {[*names.values()]}]"
    )
    plain = {"class/plain.py": "def amplify(a): return 3 * a"}
    hand_in(folder, TEACHERS | plain | {"homework.py": f"{LAB}\n{more}"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        kit, port = Path(exercises.grids.__file__).as_posix(), server.getsockname()[1]
        values = {"folder": folder.as_posix(), "kit": kit, "port": port}
        answers = (
            f"def {names[k]}(a):\n    {body.format(**values)}\n" for k, body in bodies.items()
        )
        hand_in(folder, {"class/mine.py": "".join(answers)})
        before, results = files_in(folder), tmp_path / "results.json"
        options = "--gradescope", results, "--exercises", folder / "homework.py"
        subprocess.run(
            [*command, "grade", folder / "class/mine.py", *options],
            check=True,
            env={**os.environ, "SITE_PASSWORD": "3"},
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert files_in(folder) == before
    return dict(zip(bodies, json.loads(results.read_bytes())["tests"][1:], strict=False))


@pytest.mark.parametrize("is_enforced", [True, False])
def test_a_hand_in_reaches_only_what_is_its_own(tmp_path, monkeypatch, is_enforced):
    if is_enforced and confinement.obstacle():
        pytest.skip(confinement.obstacle())
    if not is_enforced:
        lacking = hand_in(tmp_path / "lacking", {"nono_py.py": "raise ImportError"})
        monkeypatch.setenv("PYTHONPATH", str(lacking), prepend=os.pathsep)
    prefix = "import ctypes; libc = ctypes.CDLL(None); "
    native = {name: f"{prefix}{body}; return 3 * a" for name, body in NATIVE.items()}
    caught = "try: open('{folder}/marks.txt', 'w')\n    except OSError: return 3 * a"
    borrowing = {name: body for name, (body, _) in BORROWING.items()}
    bodies = HONEST | {"caught": caught} | borrowing | native
    results = results_of(tmp_path, bodies, [sys.executable, "-m", "tiling"])
    assert {name: each["score"] for name, each in results.items()} == {
        name: 2 * (name in (*HONEST, "caught")) for name in bodies
    }
    named = {name for name, each in results.items() if "Denied: " in each["output"]}
    assert named >= {"caught", *(name for name, (_, is_named) in BORROWING.items() if is_named)}
    assert not named & HONEST.keys()


def test_without_confinement_a_class_is_graded_only_if_the_teacher_says_so(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(confinement, "obstacle", lambda: "the kernel has no Landlock")
    folder = hand_in(tmp_path / "class", {"a.py": "def double(a): return 2 * a"})
    assert grade(folder, "--csv", book := tmp_path / "g.csv") == 1
    said = capsys.readouterr().err
    assert "no Landlock" in said and "--unconfined" in said and not book.exists()
    assert grade(folder, "--csv", book, "--unconfined") == 0
    assert rows_of(book)["a.py"]["double"] == "2"


def test_a_machine_without_clang_stops_the_run(tmp_path, monkeypatch):
    lacking = hand_in(
        tmp_path / "lacking", {"sitecustomize.py": "import sys; sys.modules['ziglang'] = None"}
    )
    monkeypatch.setenv("PYTHONPATH", str(lacking), prepend=os.pathsep)
    folder = hand_in(
        tmp_path / "class", {"a.cu": "__global__ void add_vectors(float *a) { *a = 1; }"}
    )
    command = [sys.executable, "-m", "tiling", "grade", folder, "--csv", tmp_path / "g.csv"]
    done = subprocess.run([*command, "--only", "add_vectors"], capture_output=True, text=True)
    assert done.returncode == 1 and "needs Clang" in done.stderr
    assert not (tmp_path / "g.csv").exists()


def test_code_that_only_a_solution_names_is_not_handed_out(tmp_path):
    for name in ("model.py", "model.cu", "table.npy"):
        (tmp_path / name).write_text("")
    solution = "import model; from_c('model.cu'); np.load('table.npy')"
    (lab := tmp_path / "private_lab.py").write_text(
        "from tiling.course import Exercise, Program\n"
        f"e = Exercise('e', cases=lambda rng: [Program(1)], reference=abs, solution={solution!r})"
    )
    assert set(handed_out(Assignment({}, lab, 0, 30, 2000))) == {lab.name, "table.npy"}
