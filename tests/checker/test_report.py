"""The arguments of `check`, and how its report reads."""

import numpy as np
import pytest
from numba import cuda
from rich.console import Console

import tiling


@cuda.jit
def copy(source, target):
    i = cuda.grid(1)
    target[i] = source[i]  # <b>[red]</b>


def compare(values, expected, **options):
    target = np.zeros_like(values)
    return tiling.check(
        copy, 1, len(values), values, target, out=target, expected=expected, **options
    )


@pytest.mark.parametrize(
    "values, expected, ok",
    [
        (np.float32([1, 2]), [1.00001, 2], True),
        (np.float32([1, 2]), [1.01, 2], False),
        (np.float64([1, 2]), [1.00001, 2], False),
        (np.float32([1e-9, 2e-9]), [2e-9, 2e-9], False),
        (np.float32([1e-6, 5]), [0, 5], True),
        (np.float32([np.nan, 2]), [1, 2], False),
        (np.float32([np.nan, np.inf]), [np.nan, np.inf], True),
        (np.int64([2**60, 1]), [2**60 + 1, 1], False),
        (np.int32([1, 2]), [1.5, 2], False),
        (np.array([True, False]), [True, True], False),
        (np.complex64([1j, 2]), [1j, 2], True),
    ],
)
def test_values_are_compared_as_their_type_deserves(values, expected, ok):
    assert compare(values, expected).ok is ok


def test_tolerances_can_be_given():
    assert compare(np.float32([1, 2]), [1.01, 2], rtol=0.02).ok
    assert not compare(np.float32([1, 2]), [1.00001, 2], rtol=0, atol=0).ok


@pytest.mark.parametrize(
    "options, error",
    [
        ({"out": np.zeros(2)}, ValueError),
        ({"out": "nothing"}, ValueError),
        ({"expected": [0, 0]}, ValueError),
        ({"out": "target", "expected": [0, 0, 0]}, ValueError),
        ({"out": "target", "expected": lambda: 0}, TypeError),
        ({"max_steps": 0}, ValueError),
    ],
)
def test_bad_options_are_errors(options, error):
    with pytest.raises(error):
        tiling.check(copy, 1, 2, np.zeros(2), np.zeros(2), **options)


def test_a_faulty_report_fails_an_assertion_with_its_text():
    report = tiling.check(copy, 1, 3, np.zeros(3), np.zeros(2))
    with pytest.raises(AssertionError) as caught:
        report.raise_if_faulty()
    assert report.faults[0].message in str(caught.value) and not report
    assert compare(np.ones(2), 1).raise_if_faulty() is None


def test_the_report_is_the_same_every_time():
    texts = {str(tiling.check(copy, (4, 2), 8, np.arange(30.0), np.zeros(25))) for _ in range(5)}
    assert len(texts) == 1


def test_the_learners_text_stays_text():
    report = tiling.check(copy, 1, 3, np.zeros(3), np.zeros(2))
    assert "&lt;b&gt;[red]&lt;/b&gt;" in report._repr_html_()
    console = Console(record=True, width=200)
    console.print(report)
    assert "<b>[red]</b>" in console.export_text()


def test_a_dlpack_tensor_can_be_checked_and_is_left_unchanged():
    class Tensor:
        cells = np.zeros(2)
        shape, __dlpack__, __dlpack_device__ = (
            cells.shape,
            cells.__dlpack__,
            cells.__dlpack_device__,
        )

    target = Tensor()
    assert tiling.check(copy, 1, 2, np.ones(2), target, out=target, expected=1).ok
    assert not target.cells.any()
