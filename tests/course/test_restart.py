"""After a restart of Jupyter's kernel, an answer's cell and its check need no other cell."""

import builtins
import json

import pytest

from tiling.course import exercises_in
from tiling.course.lessons import worksheet, write_lessons
from tiling.course.teachers_file import load
from tiling.io.needed_statements import Document

# The module has the name of an exercise, and two exercises have a constant of the same name.
LAB = '''
import numpy as np
from tiling.course import Exercise, Launch, Output

def scaling(name, gain, stub):
    return Exercise(
        name,
        cases=lambda rng: [Launch(1, 4, rng.random(4, "f4"), Output(4))],
        reference=lambda a, out: gain * a,
        constants={"GAIN": np.float32([gain])},
        stub=stub,
    )

IN_NUMBA = """
@cuda.jit
def scale(a, out):
    out[cuda.grid(1)] = cuda.const.array_like(GAIN)[0] * a[cuda.grid(1)]
"""
IN_C = """
__constant__ float GAIN[1];
__global__ void in_c(float *a, float *out) { out[threadIdx.x] = GAIN[0] * a[threadIdx.x]; }
"""
both = [scaling("scale", 3, IN_NUMBA), scaling("in_c", 5, IN_C)]
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solved")
    write_lessons(folder, solved=True)
    (folder / "scale.py").write_text(LAB)
    exercises = list(exercises_in(load(folder / "scale.py")).values())
    (folder / "scale.ipynb").write_bytes(worksheet("Scaling", "scale", exercises))
    return folder


@pytest.fixture(scope="module")
def cells(folder):
    notebooks = (json.loads(path.read_bytes()) for path in folder.glob("*.ipynb"))
    return {c["id"]: "".join(c["source"]) for notebook in notebooks for c in notebook["cells"]}


def test_an_answer_and_its_check_define_every_name_that_they_use(cells):
    names = [each.removesuffix("-answer") for each in cells if each.endswith("-answer")]
    assert len(names) > 30
    for name in names:
        pair = Document({part: cells[f"{name}-{part}"] for part in ("answer", "check")})
        known = set(dir(builtins)).union(*(each.binds for each in pair.statements))
        assert set().union(*(each.reads for each in pair.statements)) <= known, name


def test_they_work_in_a_fresh_kernel(folder, cells):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    # The C comes first, while `%%cuda` is unknown. Emptying the namespace then spares restarts.
    sources = [cells[f"in_c-{part}"] for part in ("answer", "check", "answer", "check")]
    others = ["scale", "add_vectors", "fetch_result"]
    for name in others:
        sources += ["%reset -f", cells[f"{name}-answer"], cells[f"{name}-check"]]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    done = nbclient.execute(notebook, cwd=str(folder), allow_errors=True)

    refusal, *checks = (cell.outputs[0] for cell in done.cells if ".check(" in cell.source)
    assert "Run the answer's cell" in refusal.evalue
    verdicts = [check.data["text/plain"].partition(",")[0] for check in checks]
    assert verdicts == [f"{name}: solved" for name in ["in_c", *others]]
