"""Kernels that come without a recipe."""

import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import tiling
from tiling.scripts.loading import resolve

pytestmark = pytest.mark.usefixtures("few_repeats")
RECTANGLE = (50, 21, 70)
FLAT = "M = a.ravel(), N = b.ravel(), P = c.ravel(), "


@cache
def textbook(name):
    return resolve(f"{Path(__file__).with_name('textbook.py')}:{name}")


def row_of(name, size, **options):
    results = tiling.bench([size], [textbook(name)], backend="emulator", progress=False, **options)
    emulated, predicted = (row for _, row in results[results["method"] == name].iterrows())
    assert (
        pd.notna(emulated["time_ms"])
        == pd.notna(predicted["time_ms"])
        == (emulated["status"] == "ok")
    )
    return emulated


@pytest.mark.parametrize(
    "name, size, grid, binding",
    [
        ("flat", 50, "4x4", FLAT + "Width = n"),
        ("flat_rectangular", RECTANGLE, "5x4", FLAT + "j = m, k = k, p = n"),
        ("extents_first", RECTANGLE, "4x5", "M = m, N = n, K = k, A = a.ravel()"),
        ("six_extents", RECTANGLE, "5x4", "numAColumns = k, numBRows unused, numBColumns = n"),
        ("x_along_rows", RECTANGLE, "4x5", "x walks the rows"),
        ("whole_tiles_of_32", 128, "4x4", "Width = n"),
        ("one_dimensional", 50, "10", "out = c.ravel(), a = a.ravel()"),
        ("square_tiles", 50, "2x2", "width = tile.x"),
        ("built_for_one_size", 150, "10x10", "c = c.ravel()"),
    ],
)
def test_a_right_kernel_is_timed(name, size, grid, binding):
    row = row_of(name, size)
    assert (row["status"], row["grid"]) == ("ok", grid)
    assert binding in row["binding"]


@pytest.mark.parametrize(
    "name, size, options, fault",
    [
        ("transposes_b", 50, {}, "wrong-value"),
        ("wrong_stride", RECTANGLE, {}, "out-of-bounds"),
        ("whole_tiles_of_32", 150, {}, "out-of-bounds"),
        ("lacks_parentheses", 50, {}, "unwritten-output"),
        ("calls_numpy", 50, {}, "unsupported-on-gpu"),
    ],
)
def test_a_wrong_kernel_gets_its_own_fault_and_no_time(name, size, options, fault):
    assert row_of(name, size, **options)["reason"].startswith(fault)


@pytest.mark.parametrize("name", ["flat", "transposes_b", "one_dimensional"])
def test_one_extent_is_no_fault_on_a_rectangle(name):
    row = row_of(name, RECTANGLE)
    assert (row["status"], "m = k = n" in row["reason"]) == ("skipped", True)


@pytest.mark.parametrize(
    "name, guess, answer, status",
    [("scaled", r"a\.shape\[.\]", "1.0", "ok"), ("dynamic", "shared_bytes", "4", "wrong")],
)
def test_an_unclear_binding_blames_nobody_and_its_line_settles_it(name, guess, answer, status):
    row = row_of(name, 20)
    assert row["status"] == "skipped"
    names = {name: textbook(name)}
    exec(re.sub(guess, answer, row["reason"][row["reason"].index("def recipe") :]), names)
    assert tiling.sweep(20, names["recipe"], progress=False)["status"].tolist() == [status]


def test_a_sweep_does_not_give_an_extent_the_tiles_width():
    kernels = [textbook("flat"), textbook("x_along_rows")]
    rows = tiling.sweep([200], kernels, blocks=[8, (32, 4)], tiles=[1, 2], progress=False)
    assert rows[["tile", "status"]].to_numpy().tolist() == [["1x1", "ok"]] * 4
    assert (rows["cpu_ms"] > 0).all()


def test_a_kernel_without_source_is_bound_too():
    names = {}
    exec(Path(__file__).with_name("textbook.py").read_text("utf-8"), names)
    assert tiling.sweep(20, names["flat"], progress=False)["status"].tolist() == ["ok"]
