import numpy as np
import pytest

from tiling.harness.methods import loop_method
from tiling.harness.verification import Problem

every_dtype = pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])


@every_dtype
@pytest.mark.parametrize("size", [1, 2, 33, 150])
def test_any_order_of_summing_passes(size, dtype):
    problem = Problem.random(size, np.dtype(dtype))
    backwards = sum(np.outer(problem.a[:, k], problem.b[k]) for k in reversed(range(size)))
    assert problem.fault_in(backwards) is None
    assert problem.fault_in(problem.a @ problem.b) is None


@every_dtype
def test_one_unwritten_cell_fails(dtype):
    problem = Problem.random(17, np.dtype(dtype))
    product = problem.a @ problem.b
    product[16, 3] = problem.poisoned_output()[16, 3]
    assert "c[16, 3]" in problem.fault_in(product)


@every_dtype
def test_a_missing_term_or_a_transposed_result_fails(dtype):
    problem = Problem.random(300, np.dtype(dtype))
    assert problem.fault_in(problem.a[:, :-1] @ problem.b[:-1])
    assert problem.fault_in((problem.a @ problem.b).T)


def test_inputs_rounded_to_ten_bits_fail_as_tf32_would():
    problem = Problem.random(512, np.dtype("float32"))
    a, b = (x.astype(np.float16).astype(np.float32) for x in (problem.a, problem.b))
    assert problem.fault_in(a @ b)


def test_the_cpu_loop_is_right_in_bands_that_do_not_divide_the_rows(monkeypatch):
    monkeypatch.setattr("tiling.harness.methods.TERMS_PER_CALL", 5 * 17 * 17)
    problem = Problem.random(17, np.dtype("float32"))
    product = problem.poisoned_output()
    with loop_method().open_job(problem.a, problem.b, product) as job:
        job()
    assert problem.fault_in(product) is None
