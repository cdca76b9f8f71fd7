"""Problems other than the matrix product."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numba import cuda, float32
from rich.console import Console

import tiling
from tiling.harness import read_results, winners
from tiling.harness.summaries import bench_summary

pytestmark = pytest.mark.usefixtures("few_repeats")


@cuda.jit
def add(a, b, out):
    i = cuda.grid(1)
    if i < len(out):
        out[i] = a[i] + b[i]


adding = tiling.Problem(
    lambda n, rng: (rng.random(n, "float32"), rng.random(n, "float32"), tiling.Output(n)),
    lambda a, b, out: a + b,
)


@cuda.jit
def blur(image, out):
    row, col = cuda.grid(2)
    h, w = image.shape
    if row < h and col < w:
        t = 0
        for dr in range(-1, 2):
            for dc in range(-1, 2):
                t += image[min(max(row + dr, 0), h - 1), min(max(col + dc, 0), w - 1)]
        out[row, col] = t // 9


def blurred(image, out):
    p = np.pad(image, 1, "edge").astype(np.uint16)
    h, w = image.shape
    return (sum(p[r : r + h, c : c + w] for r in range(3) for c in range(3)) // 9).astype(np.uint8)


blurring = tiling.Problem(
    lambda s, rng: (rng.integers(0, 256, s, np.uint8), tiling.Output(s, np.uint8)), blurred
)


@cuda.jit
def total(a, out):
    s = cuda.shared.array(128, float32)
    t = cuda.threadIdx.x
    i = cuda.grid(1)
    s[t] = a[i] if i < len(a) else float32(0)
    cuda.syncthreads()
    step = 64
    while step:
        if t < step:
            s[t] += s[t + step]
        cuda.syncthreads()
        step //= 2
    if t == 0:
        cuda.atomic.add(out, 0, s[0])


@cuda.jit
def atomic_total(a, out):
    i = cuda.grid(1)
    if i < len(a):
        cuda.atomic.add(out, 0, a[i])


@cuda.jit
def racy_total(a, out):
    i = cuda.grid(1)
    if i < len(a):
        out[0] += a[i]


summing = tiling.Problem(
    lambda n, rng: (rng.random(n, "float32"), tiling.Output(1, start=0)),
    lambda a, out: a.sum(),
    covers=lambda a, out: a.shape,
)


@cuda.jit
def hist(a, bins):
    i = cuda.grid(1)
    if i < len(a):
        cuda.atomic.add(bins, a[i], 1)


counting = tiling.Problem(
    lambda n, rng: (rng.integers(0, 256, n, np.uint8), tiling.Output(256, np.int32, start=0)),
    lambda a, bins: np.bincount(a, minlength=256),
    covers=lambda a, bins: a.shape,
)


@cuda.jit
def stencil(u, out, c):
    x, y, z = cuda.grid(3)
    if 0 < z < u.shape[0] - 1 and 0 < y < u.shape[1] - 1 and 0 < x < u.shape[2] - 1:
        out[z, y, x] = c * (
            u[z - 1, y, x]
            + u[z + 1, y, x]
            + u[z, y - 1, x]
            + u[z, y + 1, x]
            + u[z, y, x - 1]
            + u[z, y, x + 1]
        )


def sref(u, out, c):
    out[1:-1, 1:-1, 1:-1] = c * (
        u[:-2, 1:-1, 1:-1]
        + u[2:, 1:-1, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, 1:-1, :-2]
        + u[1:-1, 1:-1, 2:]
    )
    return out


smoothing = tiling.Problem(
    lambda n, rng: (
        rng.random((n, n, n), "float32"),
        tiling.Output((n, n, n), start=0),
        np.float32(1 / 6),
    ),
    sref,
)


@pytest.mark.parametrize(
    "problem, kernel, size, grid, nbytes",
    [
        (adding, add, 200_000, "782", 12 * 200_000),
        (blurring, blur, (300, 500), "19x32", 2 * 300 * 500),
        (summing, total, 200_000, "1563", 4 * 200_001),
        (summing, atomic_total, 2_000_000, "7813", 4 * 2_000_001),
        (counting, hist, 200_000, "782", 200_000 + 1024),
        (smoothing, stencil, 50, "7x7x7", 8 * 50**3),
    ],
)
def test_any_problem_is_timed_in_bytes_a_second(
    problem, kernel, size, grid, nbytes, backend, tmp_path
):
    results = tiling.bench(
        [size], [kernel], problem=problem, backend=backend, csv=tmp_path / "t.csv"
    )
    assert results["method"].tolist() == ["reference", *[kernel.py_func.__name__] * 2]
    assert results[["status", "grid"]].to_numpy().tolist() == [["ok", ""], *[["ok", grid]] * 2]
    assert (results["gbs"] * results["time_ms"] * 1e6).tolist() == pytest.approx([nbytes] * 3)
    pd.testing.assert_frame_equal(read_results(tmp_path / "t.csv"), results, rtol=1e-5)
    Console(width=120, file=(text := io.StringIO())).print(bench_summary(results))
    assert ("GB/s" in text.getvalue(), "GFLOP/s" in text.getvalue()) == (True, False)


def test_an_int_width_means_that_many_on_each_axis():
    rows = tiling.sweep(50, stencil, problem=smoothing, blocks=[4, (16, 4, 2), 16], progress=False)
    assert rows[["block", "status"]].to_numpy().tolist() == [
        ["4x4x4", "ok"],
        ["16x4x2", "ok"],
        ["16x16x16", "illegal"],
    ]
    assert winners(rows)[0].speed_ups[0] == rows["cpu_ms"][0] / rows["time_ms"].min()


@pytest.mark.parametrize(
    "problem, kernel, words",
    [(summing, racy_total, "race"), (replace(summing, covers=None), total, "covers=")],
)
def test_a_wrong_reduction_gets_no_time(problem, kernel, words):
    rows = tiling.bench(200_000, [kernel], problem=problem, backend="emulator")[1:]
    assert rows["time_ms"].isna().all()
    assert words in rows["reason"][1]


def test_a_fault_that_needs_the_full_size_is_found():
    @cuda.jit
    def narrow(a, b, out):
        i = cuda.grid(1)
        if i < len(out):
            out[i] = a[np.uint16(i)] + b[i]

    assert tiling.sweep(100_000, narrow, problem=adding)["status"].tolist() == ["wrong"]
    assert tiling.bench(100_000, narrow, problem=adding)["status"].tolist() == [
        "ok",
        "wrong",
        "skipped",
    ]


def test_a_problem_may_take_only_some_sizes_and_count_its_operations():
    def arguments(n, rng):
        assert n == 2**17
        return adding.arguments(n, rng)

    problem = replace(adding, arguments=arguments, flops=lambda a, b, out: out.size)
    rows = tiling.bench(2**17, add, problem=problem, backend="emulator")
    assert (rows["gbs"] / rows["gflops"]).tolist() == pytest.approx([12] * 3)


def test_a_changed_problem_is_another_sweep(tmp_path):
    options = {"sizes": 99, "kernels": add, "csv": tmp_path / "s.csv", "progress": False}
    tiling.sweep(**options, problem=adding)
    assert tiling.sweep(**options, problem=replace(adding)).attrs["resumed"] == 1
    with pytest.raises(ValueError, match="another sweep"):
        tiling.sweep(**options, problem=replace(adding, reference=lambda a, b, out: a - b))


@pytest.mark.parametrize(
    "changes, options, words",
    [
        ({"arguments": lambda n, rng: (np.ones(n),) * 3}, {}, "one Output"),
        ({"arguments": lambda n: ()}, {}, r"\(size, rng\)"),
        ({"reference": lambda a, b: a + b}, {}, "the output too"),
        ({"reference": lambda a, b, out: a[1:]}, {}, "shape"),
        ({"reference": lambda a, b, out: None}, {}, "must return"),
        ({"reference": 5}, {}, "must be a function"),
        ({"covers": lambda a, b, out: a}, {}, "covers="),
        ({}, {"kernels": "tile"}, "of your own"),
        ({}, {"kernels": total}, "does not fit"),
        ({}, {"block": (16, 16)}, "1-D"),
        ({}, {"tile": 4}, "no tile"),
        ({}, {"dtype": "float64"}, "its own dtype"),
        ({}, {"sizes": None}, "sizes"),
    ],
)
def test_a_bad_problem_is_an_error_before_anything_runs(changes, options, words, tmp_path):
    options = {"sizes": 1000, "kernels": add, "csv": tmp_path / "t.csv", **options}
    with pytest.raises((ValueError, TypeError), match=words):
        tiling.bench(**options, problem=replace(adding, **changes))
    assert not list(tmp_path.iterdir())


def test_a_problem_that_is_called_matmul_is_not_read_back_as_the_kit_s(tmp_path):
    named = replace(adding, name="matmul", flops=lambda a, b, out: out.size)
    results = tiling.bench(1000, kernels=add, problem=named, csv=tmp_path / "t.csv")
    assert set(results["problem"]) == {"custom matmul"}
    pd.testing.assert_frame_equal(read_results(tmp_path / "t.csv"), results, rtol=1e-5)


def test_the_course_shares_the_output():
    assert tiling.Output is tiling.course.Output
