import io
import json
import os
import sys
import zipfile

import pytest

from tiling.grading import submissions, supervisor
from tiling.grading.submissions import find_hand_ins, read_submission
from tiling.io.notebooks import read_cells

SOURCE = "# Zoë\nx = 1\n"
CELLS = [{"cell_type": "markdown", "source": "y"}, {"cell_type": "code", "source": [SOURCE]}]
NOTEBOOK = json.dumps({"cells": CELLS}, ensure_ascii=False, indent=1)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def read_zip(folder, content):
    (folder / "s.zip").write_bytes(content)
    return read_submission(folder / "s.zip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_cells(encoding, newline):
    script, notebook = (text.replace("\n", newline).encode(encoding) for text in (SOURCE, NOTEBOOK))
    assert read_cells("a.py", script) == {"a.py": SOURCE}
    assert read_cells("a.IPYNB", notebook) == {"a.IPYNB, cell 2": SOURCE}


@pytest.mark.parametrize("kind", [{}, {"cell_type": None}, {"cell_type": " Code"}])
def test_a_cell_of_no_known_type_is_taken_for_code(kind):
    content = json.dumps({"cells": [{"source": SOURCE, **kind}]}).encode()
    assert read_cells("a.ipynb", content) == {"a.ipynb, cell 1": SOURCE}


def test_an_old_notebook_and_one_named_as_a_script_are_read():
    old = {"worksheets": [{"cells": [{"cell_type": "code", "input": SOURCE}]}]}
    assert read_cells("a.ipynb", json.dumps(old).encode()) == {"a.ipynb, cell 1": SOURCE}
    assert read_cells("a.py", NOTEBOOK.encode()) == {"a.py, cell 2": SOURCE}


@pytest.mark.parametrize(
    "content",
    [b"", NOTEBOOK[:50].encode(), b"[1]", b'{"cells": 3}', b"\x89PNG\0x", b"[" * 10**5],
    ids=range(6),
)
def test_what_is_no_notebook_is_refused(content):
    with pytest.raises(ValueError, match="again"):
        read_cells("a.ipynb", content)


def test_clutter_is_no_submission_and_no_part_of_one(tmp_path):
    clutter = [".ipynb_checkpoints/a.ipynb", "__MACOSX/a.py", "._a.py", "kit/tiling/course/a.py"]
    members = dict.fromkeys(["week 1/a.ipynb", "b.py.txt", "notes.pdf", *clutter], "x")
    for name in [".DS_Store", "__MACOSX/x", "out.csv", *(f"Zoë/{name}" for name in members)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    (tmp_path / "Zoë/more.zip").write_bytes(zipped(members))
    [entry] = find_hand_ins(tmp_path, [tmp_path / "out.csv"])
    kept = {"week 1/a.ipynb", "b.py.txt"}
    assert set(read_submission(entry).files) == kept | {f"more.zip/{name}" for name in kept}


def test_a_zip_is_never_unpacked_on_disk(tmp_path):
    (tmp_path / "in").mkdir()
    names = ["../up.py", str(tmp_path / "absolute.py"), "..\\back.py"]
    assert len(read_zip(tmp_path / "in", zipped(dict.fromkeys(names, "x"))).files) == 3
    assert {path.name for path in tmp_path.rglob("*")} == {"in", "s.zip"}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (zipped({"a.py": b" " * 2**21}), "more than 1 MB"),
        (zipped({f"{n}.zip": zipped({"a.py": b" " * 2**19}) for n in range(3)}), "more than 1 MB"),
        (zipped({f"{n}.py": "" for n in range(201)}), "more than 200"),
        (zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d.py": ""})})})}), "inside"),
        (zipped({"a.py": "x"}, zipfile.ZIP_BZIP2), "Deflate"),
        (zipped({"a.py": "x"})[:-30], "damaged"),
        (zipped({"a.py": "right"}, zipfile.ZIP_STORED).replace(b"right", b"wrong"), "damaged"),
        (zipped({"a.pdf": "x"}), "no notebook"),
    ],
    ids=range(8),
)
def test_a_bad_zip_gets_a_reason(tmp_path, monkeypatch, content, reason):
    monkeypatch.setattr(submissions, "MAX_BYTES", 2**20)
    submission = read_zip(tmp_path, content)
    assert not submission.files
    assert reason in submission.problems[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and named pipes")
def test_a_pipe_and_a_link_to_a_classmate_are_not_read(tmp_path):
    (tmp_path / "ada.py").write_text("x")
    (tmp_path / "bo").mkdir()
    (tmp_path / "bo/a.py").symlink_to(tmp_path / "ada.py")
    (tmp_path / "bo/loop.py").symlink_to(tmp_path / "bo/loop.py")
    os.mkfifo(tmp_path / "bo/b.py")
    submission = read_submission(tmp_path / "bo")
    assert (submission.files, len(submission.problems)) == ({}, 3)


MOODLE = {
    "Zoë Ng_12_assignsubmission_file/week/a.py": ("Zoë Ng_12", "week/a.py"),
    "Zoë Ng_12_assignsubmission_onlinetext/onlinetext.html": None,
    "Bo O'Neil_3_assignsubmission_file_/a.py": ("Bo O'Neil_3", "a.py"),
    "Li_45_assignsubmission_file_my_lab.py": ("Li_45", "my_lab.py"),
}
CANVAS = {
    "ngzoë_LATE_12_99_Lab 1.ipynb": None,
    "ngzoë_LATE_12_100_Lab 1-1.ipynb": ("ngzoë_12", "Lab 1-1.ipynb"),
    "ngzoë_LATE_12_101_helpers-1.py": ("ngzoë_12", "helpers.py"),
    "o_neil_bo_3_50_part_2_3_x-1.cu": ("o_neil_bo_3", "part_2_3_x-1.cu"),
    "o_neil_bo_3_51_part_2_3_x-2.cu": ("o_neil_bo_3", "part_2_3_x-2.cu"),
    "o_neil_bo_3_text.html": None,
    "LATE_anon_a1B2c_52_a.py": ("anon_a1B2c", "a.py"),
    "notes.py": ("notes.py", "notes.py"),
}


@pytest.mark.parametrize("files", [MOODLE, CANVAS])
@pytest.mark.parametrize("form", ["folder", "zip", "zipped folder", "zip in a folder"])
def test_a_sites_download_gives_a_submission_per_student(tmp_path, files, form):
    top = "class/" * (form == "zipped folder")
    (source := tmp_path / "all.zip").write_bytes(zipped({top + name: "x" for name in files}))
    if form == "folder":
        zipfile.ZipFile(source).extractall(source := tmp_path / "unpacked")
    found = map(read_submission, find_hand_ins(tmp_path if form == "zip in a folder" else source))
    assert {(s.name, name) for s in found for name in s.files} == set(files.values()) - {None}


def test_a_containers_limit_is_respected(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert supervisor.container_mb() == float("inf")
    (tmp_path / "memory.max").write_text(f"{768 * 2**20}\n")
    assert 400 <= supervisor.container_mb() < 700 and supervisor.usable_cores() == 1
