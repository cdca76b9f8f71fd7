"""A repair holds beyond the launch in which it was found."""

import importlib
import inspect
import re

import numpy as np
import pytest

import tiling
from tests.harness import specimens
from tests.harness.specimens import define, with_slip
from tiling.checker.repairs.drafts import with_repairs
from tiling.source import keep_source

shared = importlib.import_module("tiling.kernels.shared")

TOP = "(cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y) * tile_height"


def repairs_of(source, sizes, grid, block, is_compared):
    (m, k, n), rng = sizes, np.random.default_rng(0)
    a, b = rng.random((m, k), "float32"), rng.random((k, n), "float32")
    c, expected = np.zeros((m, n), "float32"), a @ b if is_compared else None
    report = tiling.check(define(source), grid, block, a, b, c, 2, 2, out=c, expected=expected)
    return report.faults[0].repairs


# In the first launch every number is 2, 3 or 11, so most names could stand for others.
SQUARE, WIDE = ((11, 11, 11), (3, 3), (2, 2)), ((5, 4, 15), (2, 2), (4, 2))


@pytest.mark.parametrize(
    "slip, launch, is_compared",
    [
        ({TOP: TOP.replace("(", "").replace(")", "")}, SQUARE, False),
        ({TOP: TOP.replace(" * tile_height", "")}, SQUARE, True),
        ({TOP: TOP.replace("blockDim", "gridDim")}, SQUARE, False),
        ({specimens.CLIPPED: "left + tile_width"}, SQUARE, True),
        ({"range(a.shape[1])": "range(tile_width)"}, SQUARE, True),
        ({"tile_height, c.shape[0]": "tile_height, c.shape[1]"}, WIDE, True),
        ({"left + tile_width,": "left,"}, ((8, 8, 8), (2, 2), (2, 2)), True),
    ],
)
def test_an_offered_repair_is_right_in_every_launch(slip, launch, is_compared):
    source = with_slip(specimens.TILES, slip)
    repairs = repairs_of(source, *launch, is_compared)
    assert repairs and tiling.verify(define(with_repairs(source, repairs)), launches=40), repairs


def test_guards_that_hide_a_wrong_extent_do_not_get_it_offered():
    source = with_slip(specimens.STAGED, {"a.shape[1], 6)": "6, 6)"})
    a, b = np.random.default_rng(0).random((2, 12, 12), "float32")
    c = np.zeros_like(a)
    report = tiling.check(define(source), (2, 2), (6, 6), a, b, c, out=c, expected=a @ b)
    offered = " ".join(each.text for each in report.faults[0].repairs)
    assert not offered or "a.shape[1], 6" in offered or "b.shape[0], 6" in offered


@pytest.mark.parametrize("twice", "xy")
def test_of_two_ways_to_mend_one_axis_for_both_x_is_the_column(twice):
    source = re.sub(r"\.[xy]\b", f".{twice}", specimens.TILES)
    assert with_repairs(source, repairs_of(source, *SQUARE, True)) == specimens.TILES.rstrip()


def test_a_change_that_only_silences_a_fault_is_no_repair():
    source = specimens.BINS.replace("values[i]", "values[i] & 31")
    values, counts = np.arange(128, dtype=np.int32) * 7, np.zeros(20, np.int32)
    report = tiling.check(define(source), 2, 64, values, counts, 128, 20, out=counts)
    assert report.faults and not any(each.repairs for each in report.faults)


def test_inputs_that_are_all_equal_favour_no_wrong_index():
    source = with_slip(specimens.TILES, {"b[k, col]": "b[col, k]"})
    a, b, c = (np.ones(shape, "float32") for shape in [(10, 5), (5, 14), (10, 14)])
    report = tiling.check(define(source), (2, 2), (4, 4), a, b, c, 2, 2, out=c, expected=a @ b)
    assert [each.text for each in report.faults[0].repairs] == ["total += a[row, k] * b[k, col]"]


def test_a_legal_launch_with_grid_and_block_exchanged_is_named():
    a, out = np.arange(128), np.zeros(1, np.int64)
    fault = tiling.check(
        define(specimens.TREE.replace("cuda.blockDim.x", "32")), 32, 4, a, out
    ).faults[0]
    assert "[4, 32]" in fault.advice


@pytest.mark.parametrize(
    "right, wrong, is_offered",
    [("b_tile[k, tx]", "b_tile[tx, k]", False), ("b[start + ty,", "b[start * ty,", True)],
)
def test_with_equal_constants_only_a_change_without_a_rival_is_offered(right, wrong, is_offered):
    source = inspect.getsource(shared).replace(right, wrong)
    keep_source(file := f"<factory {wrong}>", source)
    exec(compile(source, file, "exec"), names := {})
    a, b = np.random.default_rng(0).random((2, 8, 8), "float32")
    kernel, c = names["make_shared"](4, 4, np.float32), np.zeros_like(a)
    fault = tiling.check(kernel, (2, 2), (4, 4), a, b, c, out=c, expected=a @ b).faults[0]
    assert [right in each.text for each in fault.repairs] == [True] * is_offered
    assert ("Make them differ" in fault.advice) != is_offered
