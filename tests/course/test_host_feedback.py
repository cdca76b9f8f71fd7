"""Feedback on host code quotes only the student's lines, in the student's names."""

import re
import textwrap

import pytest

from tiling.course.exercises import EXERCISES


def feedback(name, source):
    exercise = EXERCISES[name]
    return str(exercise.check(exercise.define(source)))


@pytest.mark.parametrize(
    "name, edit, names",
    [
        ("fetch_result", None, {"compute", "fetch", "target", "result"}),
        ("fork_and_join", None, {"left", "right", "of_b"}),
        ("score_batches", ("stream.synchronize()", ""), {"streams[0]", "buffers[0]"}),
        (
            "score_batches",
            ("cuda.synchronize()", "stream.synchronize()"),
            {"streams[0]", "results"},
        ),
        (
            "score_batches",
            ("batches[turn]", "batches[0]"),
            {"streams[0]", "streams[1]", "batches[0]"},
        ),
    ],
)
def test_names_and_lines_are_the_students(name, edit, names):
    exercise = EXERCISES[name]
    source = exercise.solution.replace(*edit) if edit else exercise.stub
    text, lines = feedback(name, source), source.splitlines()
    assert set(re.findall("`(.*?)`", text)) == names and not re.search(r"stream \d", text)
    quoted = re.findall(r"^  line (\d+) .*  (\S.*)$", text, re.MULTILINE)
    assert quoted and all(lines[int(n) - 1].strip() == line for n, line in quoted)


@pytest.mark.parametrize(
    "ending",
    [
        "if len(a):\n    return result  # here\nreturn a",
        "if not len(a):\n    return a\nreturn result  # here",
        "with cuda.defer_cleanup():\n    return result  # here",
        "try:\n    return result  # here\nfinally:\n    del source",
    ],
)
def test_the_check_reads_a_result_at_the_return_that_gave_it(ending):
    start = EXERCISES["fetch_result"].solution.partition("    stream.synchronize()")[0]
    text = feedback("fetch_result", start + textwrap.indent(ending, "    "))
    assert re.search(r"the host reads it +return result  # here", text)
