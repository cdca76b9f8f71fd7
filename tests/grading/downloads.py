"""Downloads of invented students, and a way to grade them without running any code."""

import csv
import re
import shlex

import pytest

from tiling.cli import main
from tiling.grading import whole_class
from tiling.grading.assignment import Grade, Mark

RIGHT = """from numba import cuda
@cuda.jit
def add_vectors(a, b, out):
    i = cuda.grid(1)
    if i < len(out):
        out[i] = a[i] + b[i]
"""
WRONG = RIGHT.replace("+", "-")
WITH_HEADER = """#include "util.cuh"
__global__ void add_vectors(const float *a, const float *b, float *out, int out_size) {
    if (gid() < out_size) out[gid()] = a[gid()] + b[gid()];
}
"""
HEADER = "__device__ inline int gid() { return blockIdx.x * blockDim.x + threadIdx.x; }\n"

# The files in released/ have fingerprints of these very bytes.
DOWNLOADS = {
    "canvas": {
        "ngzoe_LATE_101_9001_lab.py": RIGHT,
        "ใจดีสมชาย_102_9002_lab.py": RIGHT,
        "ใจดีสมชาย_102_9003_helpers.py": "x = 1\n",
        "3musketeers_103_9004_lab.py": WRONG,
        "team_1_104_9005_lab.py": RIGHT,
        "obo_105_9006_lab.py": RIGHT,
        "obo_105_9007_lab-2.py": WRONG,
        "li_106_9008_add.cu": WITH_HEADER,
        "li_106_9009_util-0b6a7c1e-3f52-4d8a-9c10-5e2f4a7b8d93.cuh": HEADER,
    },
    "moodle": {
        "Team A_7_assignsubmission_file/lab.py": RIGHT,
        "Ramp;D_12_assignsubmission_file/add.cu": WITH_HEADER,
        "Ramp;D_12_assignsubmission_file/util.cuh": HEADER,
        "Default group_assignsubmission_file/lab.py": WRONG,
    },
    "plain": {
        "ann/lab.py": RIGHT,
        "bo/add.cu": WITH_HEADER,
        "bo/util.cuh": HEADER,
        "cy/tiling/course/lab.py": RIGHT,
        "di.py": WRONG,
    },
}
CANVAS_EXPORT = """\
Student,ID,SIS User ID,SIS Login ID,Section,Notes,Quiz (11),Lab 1 (12),Current Score (2026)
,,,,,,,Manual Posting,
    Points Possible,,,,,,10.00,2.00,(read only)
"Ng, Zoe",101,007,zng,A,- sits in front,-1.00,,50.00
"ใจดี, สมชาย",102,008,sj,A,,9.50,,95.00
3 Musketeers,103,009,tm,A,,EX,,
Team_1,104,010,t1,B,,,,
"O, Bo",105,011,bo,B,,,,
Li,106,012,li,B,,,,
"Absent, Al",1,013,al,B,,,,
"""
MOODLE_WORKSHEET = """\
ID,"Vollständiger Name",ID-Nummer,Status,Gruppe,Bewertung,Bestwertung,Änderbar,Abgabe,Bewertet,Text
Teilnehmer/in11,"Zoë Ng",501,Abgegeben,"Team A",,"2,00",Ja,"Montag, 5. Januar 2026, 10:00",-,
Teilnehmer/in12,"Bo O'Neil",502,Abgegeben,"Team A",,"2,00",Ja,-,"Montag, 5. Januar 2026","- a
- b"
Teilnehmer/in13,Li,503,Abgegeben,R&D,,"2,00",Ja,-,-,
Teilnehmer/in14,Cy,504,Abgegeben,"Default group",,"2,00",Ja,-,-,
Teilnehmer/in7,"Al Absent",505,"Keine Abgabe",Team_B,,"2,00",Ja,-,-,
"""


def write_download(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def pretend_to_examine(submission, assignment, cancelled):
    """Full marks for a sum, and a doubt for each comment that asks a question."""
    code = b"\n".join(submission.files.values()).decode()
    doubts = tuple(re.findall(r"# (.*\?)", code))
    score, mistakes = (2, ()) if "] + b[" in code else (0, ("wrong-value",))
    marks = {name: Mark(score, 2, mistakes, "", doubts) for name in assignment.exercises}
    return Grade(submission.name, "", marks, ())


class Teacher:
    """Works in the current folder, with the download in `class`."""

    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self._capsys = folder, capsys
        monkeypatch.chdir(folder)
        monkeypatch.setattr(whole_class, "examine", pretend_to_examine)

    def download(self, files, roster=""):
        write_download(self.folder / "class", files)
        (self.folder / "roster.csv").write_bytes(roster.encode())

    def grade(self, options="", status=0):
        """Gives what was printed, and sets `notices` to the indented lines under each heading."""
        with pytest.raises(SystemExit) as stopped:
            main(["grade", "class", "--no-progress", *shlex.split(options)])
        printed = self._capsys.readouterr()
        assert stopped.value.code == status, printed.err
        found = re.findall(r"(?m)^(\S.*):\n((?:  .*\n)+)", printed.out)
        self.notices = {head: [each.strip() for each in rest.splitlines()] for head, rest in found}
        return printed.out + printed.err

    def table(self, name, separator=","):
        with (self.folder / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file, delimiter=separator))

    def rows(self):
        header, *rows = self.table("grades.csv")
        return {row[0]: dict(zip(header, row, strict=True)) for row in rows}

    def edit(self, changes):
        """Changes cells of grades.csv, by submission. New rows and columns are added."""
        rows = self.rows()
        for name, cells in changes.items():
            rows[name] = rows.get(name, {"submission": name}) | cells
        with (self.folder / "grades.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, {key: 0 for row in rows.values() for key in row})
            writer.writeheader()
            writer.writerows(rows.values())
