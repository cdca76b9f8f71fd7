"""Compare `tiling.predict` with published kernel times, and draw one against the other.

    python benchmarks/predicted_times.py times.csv --figure docs/images/predictions.png

The table has a row for each time: gpu, kernel, language, dtype, m, n, k, block_x, block_y, tile_x,
tile_y, other_params, time_ms and source. The exit status is 1 if a target is missed.
"""

import argparse
import dataclasses
import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from rich.progress import track
from twins import matmul_launch, matrices

import tiling
from tiling.model.gpus import find_gpu
from tiling.model.prediction import UNCERTAINTY
from tiling.pictures.style import COLOURS, MARKERS, MUTED, add_headline, label_axes, new_picture

LARGE = 1024
MEDIAN_MISS, WORST_MISS, CLEAR_GAP, RANK_CORRELATION = 1.3, 2.0, 1.5, 0.8


def options_of(row):
    return dict(option.partition("=")[::2] for option in str(row.other_params).split(";"))


def gpu_of(row):
    gpu = find_gpu("A100" if row.gpu.startswith("A100 (") else row.gpu)
    return dataclasses.replace(
        gpu, clock_mhz=float(options_of(row).get("clock_mhz", gpu.clock_mhz))
    )


def launch_of(row):
    options, block = options_of(row), (int(row.block_x), int(row.block_y))
    kernel, grid = matmul_launch(
        row.kernel,
        (row.m, row.n),
        block,
        (int(row.tile_x), int(row.tile_y)),
        in_numba=row.language == "Numba",
        x_along_rows=options.get("grid_x") == "rows",
    )
    beta = np.dtype(row.dtype).type(options["beta"]) if "beta" in options else None
    return kernel, grid, block, *matrices(row.m, row.k, row.n, row.dtype), beta


def predict_all(times):
    rows = track(list(times.itertuples()), "Predicting", transient=True)
    predictions = [tiling.predict(*launch_of(row), gpu=gpu_of(row)) for row in rows]
    times = times.assign(
        model=[each.gpu.name for each in predictions],
        predicted_ms=[each.time_ms for each in predictions],
        bound=[each.bound for each in predictions],
        low_ms=[each.range_ms[0] for each in predictions],
        high_ms=[each.range_ms[1] for each in predictions],
    )
    ratio = times.predicted_ms / times.time_ms
    return times.assign(ratio=ratio, miss=np.maximum(ratio, 1 / ratio))


def clear_pairs(times):
    """Each two kernels or launches, from one source, GPU and size, whose times clearly differ."""
    for _, group in times.groupby(["source", "gpu", "m", "n", "k", "dtype"]):
        for fast, slow in itertools.combinations(group.sort_values("time_ms").itertuples(), 2):
            if slow.time_ms >= CLEAR_GAP * fast.time_ms:
                yield fast, slow


def report(times):
    """Print the errors. Gives whether every target is met."""
    large = times[times.n >= LARGE]
    columns = {"rows": "size", "median miss": "median", "worst miss": "max"}
    for key in ("model", "kernel", "language"):
        print(large.groupby(key).miss.agg(**columns).round(2), end="\n\n")
    for name, rows in ((f"n >= {LARGE}", large), (f"n < {LARGE}", times[times.n < LARGE])):
        inside = rows.time_ms.between(rows.low_ms, rows.high_ms).mean()
        print(
            f"{name}: {len(rows)} rows, median miss {rows.miss.median():.2f}, worst "
            f"{rows.miss.max():.2f}, {inside:.0%} inside the range ({UNCERTAINTY} times each way)"
        )

    pairs = pd.DataFrame(
        [(a.kernel != b.kernel, a.predicted_ms < b.predicted_ms) for a, b in clear_pairs(large)],
        columns=["two_kernels", "is_right"],
        dtype=bool,
    )
    for two_kernels, right in pairs.groupby("two_kernels").is_right:
        what = "different kernels" if two_kernels else "launches of one kernel"
        print(f"Pairs of {what} {CLEAR_GAP} times apart: {right.sum()} of {len(right)} in order")

    correlations = []
    for (gpu, kernel), sweep in large.groupby(["gpu", "kernel"]):
        if len(sweep.groupby(["block_x", "block_y", "tile_x", "tile_y"])) >= 10:
            rank = sweep.time_ms.rank().corr(sweep.predicted_ms.rank())
            print(f"Rank correlation of {kernel} on the {gpu}, {len(sweep)} rows: {rank:.2f}")
            correlations.append(rank)

    if len(outliers := large[large.miss > WORST_MISS]):
        shown = ["gpu", "kernel", "n", "block_x", "block_y", "tile_x", "tile_y", "ratio", "bound"]
        print(f"\nOver {WORST_MISS} times out:\n{outliers[shown].round(2).to_string(index=False)}")
    return (
        large.miss.median() <= MEDIAN_MISS
        and outliers.empty
        and pairs[pairs.two_kernels].is_right.all()
        and all(rank >= RANK_CORRELATION for rank in correlations)
    )


def draw(times):
    large, figure = times[times.n >= LARGE], new_picture(8, 7)
    axes = figure.subplots()
    span = np.array([large.time_ms.min() / 3, large.time_ms.max() * 3])
    axes.fill_between(
        span, span / WORST_MISS, span * WORST_MISS, color="#eeeeee", label="within a factor of 2"
    )
    axes.plot(span, span, color=MUTED, linewidth=0.8, label="exact")
    for (name, rows), colour, marker in zip(large.groupby("model"), COLOURS, MARKERS, strict=False):
        style = {"marker": marker, "facecolors": "none", "edgecolors": colour, "s": 28}
        axes.scatter(rows.time_ms, rows.predicted_ms, label=f"{name}: {len(rows)} runs", **style)
    axes.set(xscale="log", yscale="log", xlim=span, ylim=span)
    label_axes(axes, "Published time, measured by others (ms)", "Predicted time (ms)")
    axes.legend(loc="upper left", frameon=False)
    add_headline(
        figure,
        f"Half of the predictions are within {large.miss.median():.2f} times of the published time",
        f"Matrix products with n of {LARGE} or more. {(large.language != 'Numba').mean():.0%} of "
        "the times are of CUDA C kernels; the predictions are for their Numba twins.",
    )
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("times", type=Path, help="the table of published times")
    parser.add_argument("--figure", type=Path, help="where to save the figure")
    parser.add_argument("--rows", type=Path, help="where to save every row with its prediction")
    options = parser.parse_args()
    if not options.times.is_file():
        parser.error(f"{options.times} is not a file")
    times = predict_all(pd.read_csv(options.times))
    if options.rows:
        times.to_csv(options.rows, index=False)
    if options.figure:
        draw(times).savefig(options.figure)
    return 0 if report(times) else 1


if __name__ == "__main__":
    sys.exit(main())
