"""`Exercise` as an instructor uses it, and what marking makes of odd answers and attempts."""

import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from tests.course.tempting import WRONG, edited
from tiling import cuda
from tiling.checker import Report
from tiling.course import EXERCISES, Attempt, Budget, Credit, Exercise, Launch, Output, Program


def vectors(rng):
    for n in (5, 37):
        yield Launch(-(-n // 8), 8, rng.integers(1, 99, n), Output(n, np.int64))


REVERSE = Exercise(
    "reverse",
    cases=vectors,
    reference=lambda a, out: a[::-1],
    budget=Budget("loads", 5, lambda profile: profile.global_load_requests),
    credit=Credit(values=4, faults=2, budget=1),
)


def reversing(body):
    return REVERSE.define(f"@cuda.jit\ndef reverse(a, out):\n    i = cuda.grid(1)\n    {body}")


@pytest.mark.parametrize(
    "body, earned, mistake",
    [
        ("if i < len(a): out[i] = a[len(a) - 1 - i]", Credit(4, 2, 1), None),
        ("if i < len(a): out[i] = a[len(a) - 1 - i] + 0 * a[i]", Credit(4, 2), "over-budget"),
        ("for j in range(len(a)): out[j] = a[len(a) - 1 - j]", Credit(4), "race"),
        ("if i < len(a): out[i] = a[i]", Credit(), "wrong-value"),
        ("while a[0] > 0: pass", Credit(), "timeout"),
        ("out[i] = [1, 2][i]", Credit(), "unsupported-on-gpu"),
    ],
)
def test_each_kind_of_credit_needs_those_before_it(body, earned, mistake):
    result = REVERSE.check(reversing(body))
    assert (result.earned, result.max_score, bool(result)) == (earned, 7, mistake is None)
    assert [label.split(":")[0] for label in result.mistakes[:1]] == [mistake] * bool(mistake)


@pytest.fixture(scope="module")
def right():
    return reversing("if i < len(a): out[i] = a[len(a) - 1 - i]")


def test_an_attempt_never_computes_what_is_expected(right):
    blind = replace(REVERSE, reference=lambda *args: pytest.fail("the reference was called"))
    assert REVERSE.mark(blind.attempt(right, 3), 3).passed


def test_an_attempt_is_no_good_for_another_seed(right):
    assert REVERSE.mark(REVERSE.attempt(right, 3), 4).score == 0


@pytest.mark.parametrize("output", [None, 1, [], [[1, 2]], [float("inf")] * 37, [True] * 37])
def test_a_forged_output_earns_nothing(right, output):
    data = json.loads(REVERSE.attempt(right).to_json())
    data["outcomes"][1]["output"] = output
    assert REVERSE.mark(Attempt.from_json(json.dumps(data))).score == 0


def test_cases_that_are_left_out_earn_nothing(right):
    outcomes = REVERSE.attempt(right).outcomes
    assert [REVERSE.mark(Attempt(outcomes[:n])).score for n in (0, 1, 2)] == [0, 0, 7]


@pytest.mark.parametrize("figure", [None, float("nan")])
def test_a_missing_figure_is_not_within_budget(right, figure):
    outcomes = tuple(replace(each, figure=figure) for each in REVERSE.attempt(right).outcomes)
    assert REVERSE.mark(Attempt(outcomes)).mistakes == ("over-budget",)


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", "{}", b"\xff", '{"outcomes": [1], "error": null}'),
        '{"outcomes": [{"output": ["a"], "faults": [], "figure": null}], "error": null}',
    ],
)
def test_text_that_is_no_attempt_is_refused(text):
    with pytest.raises(ValueError, match="to_json"):
        Attempt.from_json(text)


@pytest.mark.parametrize("name", ["add_vectors", "choose_grid", "time_kernel"])
@pytest.mark.parametrize("answer", [None, "text", lambda: 0, lambda *args: exit(0), lambda *a: "x"])
def test_something_that_is_no_answer_is_an_error(name, answer):
    result = EXERCISES[name].check(answer)
    assert (result.score, result.mistakes) == (0, ("error",))


@pytest.mark.parametrize("grid", [(2.5, 3), 4, (1, 2, 3), (10**6, 10**4)])
def test_a_choice_that_cannot_be_launched_is_an_error(grid):
    assert EXERCISES["choose_grid"].check(lambda *args: grid).mistakes == ("error",)


def test_an_error_quotes_the_line_of_the_answer():
    exercise = EXERCISES["choose_grid"]
    answer = exercise.define("def choose_grid(n_rows, n_cols, block):\n    return n_cols // block")
    assert "line 2: return n_cols // block" in exercise.check(answer).feedback


def test_timing_code_cannot_loop_for_ever_on_the_clock():
    def time_kernel(launch, clock):
        start = clock()
        while clock() < start + 1:
            cuda.synchronize()

    assert EXERCISES["time_kernel"].check(time_kernel).mistakes == ("error",)


def test_a_check_shows_the_report_and_picture_of_the_case_that_failed():
    exercise = EXERCISES["add_vectors"]
    result = exercise.check(edited(exercise, WRONG["add_vectors"][0][1]))
    report, picture = result.views
    assert isinstance(report, Report) and isinstance(picture, Figure)
    assert report.faults[0].kind == "out-of-bounds"


@pytest.mark.parametrize(
    "define, cause",
    [
        (lambda: replace(REVERSE, name="two words"), "cannot be called"),
        (lambda: replace(REVERSE, budget=None), "needs budget="),
        (lambda: replace(REVERSE, cases=lambda rng: []).attempt(None), "no cases"),
        (lambda: replace(REVERSE, reference=lambda a, out: 0).mark(Attempt()), "Make them agree"),
        (lambda: Launch(1, 8, np.ones(3)), "one Output"),
    ],
)
def test_a_badly_defined_exercise_is_refused(define, cause):
    with pytest.raises(ValueError, match=cause):
        define()


def test_a_reference_that_leaves_out_the_output_is_named_with_the_fix():
    exercise = replace(EXERCISES["add_vectors"], reference=lambda a, b: a + b)
    with pytest.raises(TypeError, match="add_vectors: reference= must take all 3"):
        exercise.check(exercise.define(exercise.solution))


def test_a_mistake_inside_a_reference_is_not_blamed_on_its_parameters():
    exercise = replace(EXERCISES["add_vectors"], reference=lambda a, b, out: a + None)
    with pytest.raises(TypeError, match=r"add_vectors:\nline \d+: .*a \+ None.*\nTypeError: unsup"):
        exercise.check(exercise.define(exercise.solution))


def test_a_tuple_is_a_programs_results_but_the_cells_of_a_kernels_only_output():
    (result,) = Program(Output(2)).expected(lambda out: ([1, 2],))
    (cells,) = Launch(1, 2, Output(2)).expected(lambda out: (1, 2))
    assert result.tolist() == cells.tolist() == [1, 2]
    with pytest.raises(ValueError, match="an item for each Output"):
        Program(Output(2)).expected(lambda out: (1, 2))
