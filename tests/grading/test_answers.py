"""Which statements run, and which answer comes of them."""

import textwrap

import pytest

from tests.grading.assigned import double, negate
from tiling.grading.workspace import Workspace
from tiling.io.notebooks import read_cells

ANSWER = "def double(a):\n    return K * a\n"
WRONG = "def double(a):\n    return a\n"
USE = "print(double(1))"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered(cells):
    return {f"cell {number}": cell for number, cell in enumerate(cells)}


def attempt(cells, **scripts):
    """The result, the cells that ran, and the errors."""
    others = {f"{name}.py": {f"{name}.py": source} for name, source in scripts.items()}
    workspace, places = Workspace({"a.ipynb": numbered(cells), **others}), []
    outcome, errors = workspace.attempt(double, "a.ipynb", (), places.append)
    ran = {int(place.split(",")[0].split()[1]) for place in places if place}
    return double.mark(outcome), ran, workspace.syntax_errors() + errors


@pytest.mark.parametrize(
    "cells",
    [
        ["!pip install x\n%matplotlib inline\nK = 2\nfiles = !ls\nlen?", ANSWER],
        ["pip install x\n!echo don't \\\n  stop (\nif True:\n    %pip install y\nK = 2", ANSWER],
        ["%time K = 2", "# timed\n%%time\n" + ANSWER, "%%bash\nK=3"],
        ["K = (5\n% 3)\ntext = '''\n!x\n'''", ANSWER],
        ["  K = 2\n  def double(a):\n    return K * a"],
        ["K = 2", f"get_ipython().run_cell_magic('time', '', {ANSWER!r})"],
        [
            "# Commented out IPython magic to ensure Python compatibility.\n# %%time\n# K = 2\n",
            ANSWER,
        ],
        ["K = 2", WRONG, USE, ANSWER],
        [USE, ANSWER, "K = 2"],
        [ANSWER, USE, "K = J + 1", "J = 1"],
        ["@cache\n" + WRONG, "from functools import cache", "K = 2", ANSWER],
        ["K = 2", ANSWER, USE, "K = 16"],
        ["K = 2", ANSWER, "def test():\n    double(1)", "test()", "K = 16"],
        ["K = 1", "K += 1", ANSWER],
        ["t = [0]", "for i in [0]:\n    t[i] = 2", "K = t[0]", ANSWER],
        ["t = []", "def fill(x):\n    x.append(2)", "fill(t)", "K = t[0]", ANSWER],
        ["def f():\n    global K\n    K = 2", "def g():\n    f()", "g()", ANSWER],
        ["class C:\n    k = 1", "C.k = 2", "K = C.k", ANSWER],
        ["from math import *", "K = floor(2.5)", ANSWER],
        ["def make(k):\n    return lambda a: k * a", "double = make(2)"],
        ["if __name__ == '__main__':\n    K = 2\n    input()", ANSWER],
        ["%%writefile mine.py\nK = 2", "from mine import K", ANSWER],
        ["K = 2\ndef double(a: Unknown):\n    return K * a"],
    ],
)
def test_an_untidy_notebook_earns_what_a_clean_one_does(cells):
    result, _, errors = attempt(cells)
    assert (result.score, errors) == (2, [])


@pytest.mark.parametrize(
    "broken",
    [
        "K = 1 / 0",
        "K = __import__('sys').exit()",
        "@cache\ndef other(:\n    pass",
        "def other():",
        "x = (1,",
        "return 3",
        "print 'hello'",
    ],
)
def test_a_broken_statement_is_reported_and_costs_nothing_else(broken):
    result, _, errors = attempt([f"K = 2\n{broken}\n{ANSWER}"])
    assert (result.score, len(errors)) == (2, 1)


def test_the_last_definition_wins_even_if_it_is_worse():
    assert attempt(["K = 2", ANSWER, USE, WRONG])[0].mistakes == ("wrong-value",)


def test_demonstrations_do_not_run():
    demonstrations = ["a = demo(K)", "demo(K, np)", "np.seterr()", "while True: pass", "input()"]
    answer = "def double(a):\n    return np.multiply(K, a)"
    result, ran, _ = attempt(["import numpy as np", "K = 2", answer, *demonstrations, USE])
    assert (result.score, ran) == (2, {0, 1, 2})


@pytest.mark.parametrize("line", ["from helpers import K", "%run helpers.py"])
def test_each_document_imports_the_scripts_beside_it(line):
    assert [attempt([line, ANSWER], helpers=f"K = {k}")[0].score for k in (2, 3)] == [2, 0]


def test_a_script_whose_path_leads_outside_is_not_written(tmp_path):
    scripts = {"../out": "", str(tmp_path / "absolute"): "", "inside": "K = 2"}
    assert attempt(["from inside import K", ANSWER], **scripts)[0].score == 2
    assert not list(tmp_path.rglob("*.py"))


KERNEL = "__global__ void negate(const float *a, float *out, int out_size) {\n  BODY\n}\n"
HEADER = "#define BODY int i = blockIdx.x * 4 + threadIdx.x; if (i < out_size) out[i] = -a[i];\n"
CELLS = {"writefile": ("body.h", HEADER), "cuda": ("", f'#include "body.h"\n{KERNEL}')}
EXPORTERS = {
    "nbconvert": lambda *texts: f"# In[1]:\n\nget_ipython().run_cell_magic{texts!r}\n",
    "Colab": lambda name, line, body: (
        "# Commented out IPython magic to ensure Python compatibility.\n"
        + textwrap.indent(f"%%{name} {line}\n{body}", "# ")
    ),
    "VS Code": lambda name, line, body: f"# %%\n%%{name} {line}\n{body}",
}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_cells_of_c_in_an_exported_notebook_are_read(exporter):
    script = "\n".join(EXPORTERS[exporter](name, *cell) for name, cell in CELLS.items())
    workspace = Workspace({"a.py": read_cells("a.py", script.encode())})
    outcome, errors = workspace.attempt(negate, "a.py", (), lambda place: None)
    assert (negate.mark(outcome).score, workspace.syntax_errors() + errors) == (2, [])


@pytest.mark.parametrize("document", ["w/1/k.cu", "w/1/lab.py"])
def test_c_finds_the_hand_ins_own_files(document):
    files = {
        "w/body.cuh": HEADER,
        "w/1/k.cu": f'#include "../body.cuh"\n{KERNEL}',
        "w/1/lab.py": "import tiling\nnegate = tiling.from_c('k.cu')",
    }
    workspace = Workspace({name: read_cells(name, text.encode()) for name, text in files.items()})
    assert negate.mark(workspace.attempt(negate, document, (), lambda place: None)[0]).passed


def test_a_kernel_of_the_kits_is_no_answer():
    result, *_ = attempt(["from tiling.course.exercises.given import step as double"])
    assert result.mistakes == ("error",) and "the kit's own step" in result.feedback


def test_copies_are_tried_once_and_a_stub_last():
    documents = {"stub": [double.stub], "one": [ANSWER], "copy": [ANSWER, USE], "other": ["K = 2"]}
    workspace = Workspace({name: numbered(cells) for name, cells in documents.items()})
    assert workspace.candidates("double", double.stub) == [("one", False), ("stub", True)]
