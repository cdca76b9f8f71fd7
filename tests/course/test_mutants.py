"""No wrong mutant of a solution earns full marks, and weak cases are shown up."""

from dataclasses import replace

import numpy as np
import pytest

from tests.course.tempting import edited
from tiling.course import EXERCISES, Launch, Output, Program
from tiling.course.mutants import mutate


@pytest.mark.parametrize("exercise", EXERCISES.values(), ids=EXERCISES)
def test_the_likeliest_slips_earn_no_full_marks(exercise):
    """benchmarks/exercise_mutants.py tries them all."""
    is_kernel = isinstance(exercise.trials(0)[0].case, Launch)
    most_compiled = 0 if is_kernel else 1 if exercise.name == "running_peaks" else 6
    mutation = mutate(exercise, [3], most_edits=60, most_compiled=most_compiled)
    assert mutation.tried and not mutation.survivors, str(mutation)


@pytest.mark.parametrize(
    "new",
    [
        "x, y = cuda.grid(2)[0], cuda.threadIdx.y * cuda.blockDim.y + cuda.blockIdx.y",
        "x, y = cuda.grid(2)[0], cuda.blockIdx.y * cuda.gridDim.y + cuda.threadIdx.y",
    ],
)
def test_registers_in_each_others_place_fail_on_any_seed(new):
    exercise = EXERCISES["multiply_tiles"]
    answer = edited(exercise, {"x, y = cuda.grid(2)": new})
    assert not any(exercise.mark(exercise.attempt(answer, s), s).score for s in range(10))


def test_cases_that_always_fit_let_a_missing_guard_through():
    def exact(rng):
        return [Launch(4, 4, *rng.random((2, 16), "float32"), Output(16))]

    mutation = mutate(replace(EXERCISES["add_vectors"], cases=exact), most_compiled=1)
    sources = [each.source for each in mutation.survivors]
    assert any("i <= len(out)" in each for each in sources)
    assert any("gridDim.x + cuda.threadIdx" in each for each in sources)
    assert "+ if True:" in str(mutation)


def test_a_program_is_tried_on_other_lengths():
    exercise = replace(
        EXERCISES["running_peaks"],
        cases=lambda rng: [Program(np.arange(64, 0, -1, dtype=np.int32))],
    )
    assert mutate(exercise, most_compiled=6, most_survivors=1).survivors


def test_a_repair_is_only_the_last_hint():
    exercise = EXERCISES["halve_flat"]
    result = exercise.check(exercise.define(exercise.stub))
    assert "row * n_cols + col" in result.last_hint
    shown = [repr(result), str(result.views[0]), result.views[0]._repr_html_()]
    assert not any("row * n_cols + col" in each for each in shown)


def test_feedback_on_a_choice_has_the_students_names_and_none_of_the_kits_lines():
    result = EXERCISES["choose_tiled_grid"].check(lambda n_rows, n_cols, block, tile: (1, 1))
    assert "n_rows=" in result.feedback and "grid (1, 1)" in result.feedback
    assert "double_tiles" not in result.feedback and "line " not in result.feedback
