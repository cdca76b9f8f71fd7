"""The benchmark over sizes: every method at every size, a row each."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from tiling.device.backends import choose_backend
from tiling.geometry import Widths
from tiling.harness.arguments import read_kernel_names, read_sizes, read_time_limit
from tiling.harness.columns import Row, as_table, gflops
from tiling.harness.forecasting import Forecast, memory_shortfall, time_excess
from tiling.harness.machine import machine_labels
from tiling.harness.measuring import measure
from tiling.harness.methods import Method, cublas_methods, kernel_method, loop_method, numpy_method
from tiling.harness.predicting import choose_gpu, predict_launch, time_columns
from tiling.harness.progress import show_progress
from tiling.harness.stopping import STOPPING_RULE
from tiling.harness.verification import Problem
from tiling.harness.writing import RowWriter
from tiling.kernels.description import read_dtype
from tiling.model.gpus import GPU

DEFAULT_SIZES = {
    "emulator": (16, 32, 64, 128, 256, 512),
    "gpu": (16, 32, 64, 128, 256, 512, 1024, 2048),
}


class InterruptedWarning(UserWarning):
    """Ctrl-C ended a benchmark early."""


def bench(
    sizes: int | Iterable[int] | None = None,
    kernels: str | Iterable[str] = "tile",
    *,
    block: Widths | None = None,
    tile: Widths | None = None,
    grid: Widths | None = None,
    dtype: DTypeLike = "float32",
    gpu: str | GPU | None = None,
    backend: str = "auto",
    csv: str | os.PathLike[str] | None = None,
    time_limit: float = 10.0,
    progress: bool = True,
) -> pd.DataFrame:
    """Verify and time n x n products by a compiled triple loop, NumPy and the chosen kernels.

    Returns a row per size and method; its `origin` says whether the times are measured or
    emulated. Each kernel has a second row, predicted for `gpu`: by default the GPU in use, or a T4.
    A method that would need too much memory, or over `time_limit` seconds for one run, gets a
    `reason` in place of a time. Rows go to the file `csv` as they finish.
    Ctrl-C returns the finished rows, with a warning and `attrs["interrupted"]` set.
    """
    chosen = choose_backend(backend)
    sizes = read_sizes(DEFAULT_SIZES[chosen.name] if sizes is None else sizes)
    dtype, time_limit, gpu = read_dtype(dtype), read_time_limit(time_limit), choose_gpu(gpu, chosen)
    methods = [loop_method(), numpy_method()]
    for name in read_kernel_names(kernels):
        methods.append(kernel_method(name, chosen, dtype, block=block, tile=tile, grid=grid))
        methods[-1].widths(sizes[0])  # widths that suit no size are an error, not rows of reasons
    methods += cublas_methods(chosen, dtype)
    writer = None if csv is None else RowWriter(csv)

    rows: list[Row] = []
    steps = len(sizes) * sum(2 if method.launch else 1 for method in methods)
    try:
        with show_progress(steps, progress) as begin_step:
            for row in _rows(methods, sizes, dtype, gpu, time_limit, begin_step):
                rows.append(row)
                if writer:
                    writer.add(row)
    except KeyboardInterrupt:
        message = f"Interrupted: keeping the {len(rows)} finished rows of {steps}."
        warnings.warn(message, InterruptedWarning, stacklevel=2)
    results = as_table(rows)
    results.attrs["interrupted"] = len(rows) < steps
    return results


def _rows(
    methods: list[Method],
    sizes: list[int],
    dtype: np.dtype,
    gpu: GPU,
    time_limit: float,
    begin_step: Callable[[str], None],
) -> Iterator[Row]:
    common = {"dtype": dtype.name, **machine_labels()}
    forecasts = [Forecast(method, dtype) for method in methods]
    for size in sizes:
        problem = cache(partial(Problem.random, size, dtype))  # built only if a method will run
        for method, forecast in zip(methods, forecasts, strict=True):
            begin_step(f"{method.name}, n = {size}")
            labels = {"size": size, **method.labels(), **common}
            timed = _guarded(partial(_attempt, method, forecast, size, dtype, problem, time_limit))
            yield labels | timed
            if method.launch:
                begin_step(f"{method.name}, n = {size}, predicted")
                labels |= {"origin": "predicted", "runs_on": "gpu", "device": gpu.name}
                yield labels | _guarded(partial(_predict, method, size, dtype, problem, gpu, timed))


def _guarded(attempt: Callable[[], Row]) -> Row:
    try:
        return attempt()
    except Exception as error:  # one method's failure must not cost the others' rows
        return {"status": "failed", "reason": f"{type(error).__name__}: {error}"}


def _predict(
    method: Method, size: int, dtype: np.dtype, problem: Callable[[], Problem], gpu: GPU, timed: Row
) -> Row:
    assert method.launch is not None
    try:
        row = method.widths(size)
    except ValueError as error:
        return {"status": "skipped", "reason": str(error)}
    if timed["status"] == "wrong":
        return row | {"status": "skipped", "reason": "the kernel's product was wrong"}
    if shortfall := memory_shortfall(replace(method, backend=None), size, dtype):
        return row | {"status": "skipped", "reason": shortfall}
    parts = method.launch(problem().a, problem().b, problem().poisoned_output())
    row |= time_columns(predict_launch(parts, gpu))
    return row | {"status": "ok", "gflops": gflops(size, row["time_ms"])}


def _attempt(
    method: Method,
    forecast: Forecast,
    size: int,
    dtype: np.dtype,
    problem: Callable[[], Problem],
    time_limit: float,
) -> Row:
    try:
        row = method.widths(size)
    except ValueError as error:
        return {"status": "skipped", "reason": str(error)}
    if shortfall := memory_shortfall(method, size, dtype):
        return row | {"status": "skipped", "reason": shortfall}
    if excess := time_excess(forecast.seconds_at(size), time_limit):
        return row | {"status": "skipped", "reason": excess}
    row |= measure(method, problem(), STOPPING_RULE)
    if row["status"] == "ok":
        forecast.note(size, row["total_ms"])
        row |= {"gflops": gflops(size, row["time_ms"]), "compile_ms": forecast.compile_ms}
    return row
