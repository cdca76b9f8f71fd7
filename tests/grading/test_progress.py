"""A student's own marks, and the zip to hand in."""

import csv
import sys
import zipfile
from types import ModuleType

import pytest

import tiling
from tiling.cli import main
from tiling.course import exercises_in
from tiling.course.lessons import worksheet
from tiling.course.teachers_file import load
from tiling.grading.assignment import Grade, Mark

# As a handout leaves it: `negate` has credit for a case that is not there.
LAB = """
from tiling.course import Exercise, Launch, Output

def cases(rng):
    yield Launch(2, 4, rng.random(7, "f4"), Output(7), name="small")

STUB = "@cuda.jit\\ndef {}(a, out):\\n    pass  # {}"
scale = Exercise("scale", cases=cases, reference=lambda a, out: 3 * a, constants={"GAIN": 3},
                 stub=STUB.format("scale", "first"))
negate = Exercise("negate", cases=cases, reference=lambda a, out: -a,
                  credit={"small": 1, "large": 4}, stub=STUB.format("negate", "second"))
copy = Exercise("copy", cases=cases, reference=lambda a, out: a, stub=STUB.format("copy", "third"))
"""
GUARDED = r"i = cuda.grid(1)\n    if i < len(out): out[i] = {}"  # inside a string of JSON


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    (folder / "lab.py").write_text(LAB)
    sheet = worksheet("Lab", "lab", list(exercises_in(load(folder / "lab.py")).values())).decode()
    sheet = sheet.replace("pass  # first", GUARDED.format("GAIN * a[i]"))
    (folder / "lab.ipynb").write_text(sheet.replace("pass  # second", GUARDED.format("-a[i]")))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def examined(monkeypatch):
    """The names of the files that each call would mark. No process is started."""
    calls = []

    def examine(submission, assignment, cancelled):
        calls.append(sorted(submission.files))
        feedback = "Graded from <i>$1$.ipynb."
        marks = dict.fromkeys(assignment.exercises, Mark(0, 2, ("race:lost-update",), feedback))
        return Grade(submission.name, "", marks, ("Cannot read <script>.py",))

    monkeypatch.setattr("tiling.grading.progress.examine", examine)
    return calls


def status(*args):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, args)))
    return stop.value.code


def test_the_grader_gives_the_zip_the_marks_that_the_student_saw(folder, tmp_path, capsys):
    (submissions := tmp_path / "class").mkdir()
    assert status("progress", "--exercises", "lab.py", "--zip", submissions / "me.zip") == 0
    shown = capsys.readouterr().out
    assert [line.split()[1:7] for line in shown.splitlines()[3:6]] == [
        ["scale", "2", "of", "2", "solved", "lab.ipynb"],
        ["negate", "1", "of", "5", "solved", "lab.ipynb"],
        ["copy", "0", "of", "2", "not", "started"],
    ]
    assert shown.startswith("3 of 9 points") and "negate: 4 of its points are for hidden" in shown

    grades = tmp_path / "grades.csv"
    options = "--exercises", "lab.py", "--csv", grades, "--unconfined"
    assert status("grade", submissions, *options) == 0
    (row,) = csv.DictReader(grades.read_text("utf-8-sig").splitlines())
    assert [float(row[name]) for name in ("scale", "negate", "copy", "score")] == [2, 1, 0, 3]


def test_earlier_zips_are_neither_marked_nor_packed(folder, examined):
    (folder / "old").mkdir()
    (folder / "old" / "draft.py").write_text("x = 1")
    tiling.progress(exercises="lab.py", zip="old/first.zip")
    tiling.progress(exercises="lab.py", zip="second.zip")
    (folder / "old" / "draft.py").unlink()
    view = tiling.progress(exercises="lab.py", zip="second.zip")
    assert examined[-1] == zipfile.ZipFile("second.zip").namelist() == ["lab.ipynb"]
    assert "old/first.zip" in repr(view)

    tiling.progress("old/first.zip", "lab.py")
    assert examined[-1] == ["first.zip/lab.ipynb", "first.zip/old/draft.py"]


def test_only_a_zip_as_it_was_packed_is_replaced(folder, examined):
    tiling.progress(zip="added.zip")
    for name in ("added.zip", "other.zip"):
        with zipfile.ZipFile(name, "a") as archive:
            archive.writestr("report.txt", "my only copy")
    (folder / "text.zip").write_text("no zip")
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    for name in ("added.zip", "other.zip", "text.zip", "lab.ipynb", "new.tar", "gone/new.zip"):
        with pytest.raises(ValueError, match=r"was kept|End its name|no folder"):
            tiling.progress(zip=name)
    assert {path: path.read_bytes() for path in folder.glob("*.*")} == before


@pytest.mark.parametrize("name, reason", [("gone", "There is no"), ("empty", "can be marked")])
def test_a_folder_without_work_is_an_error_and_packs_nothing(folder, name, reason):
    (folder / "empty").mkdir()
    with pytest.raises(ValueError, match=reason):
        tiling.progress(name, zip="new.zip")
    assert not (folder / "new.zip").exists()


def test_the_view_follows_the_lessons_and_keeps_names_as_text(folder, examined):
    view = tiling.progress()
    text, html = repr(view), view._repr_html_()
    assert text.index(" 9.2 ") < text.index("10.1 ") < text.index("11.1 ")
    assert "not yet: race" in text and "<i>$1$.ipynb" in text
    assert "&lt;i&gt;" in html and "<i>" not in html and "<script>" not in html


def test_on_colab_it_says_how_to_get_the_notebook(folder, examined, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", ModuleType("colab"))
    (folder / "lab.ipynb").rename(folder / "elsewhere")
    assert "Download .ipynb" in tiling.progress(exercises="lab.py")._repr_html_() and not examined
    (folder / "elsewhere").rename(folder / "lab.ipynb")
    assert tiling.progress(exercises="lab.py").marks
