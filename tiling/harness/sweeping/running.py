"""`tiling.sweep`."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

import tiling
from tiling.device.backends import choose_backend
from tiling.geometry import Widths
from tiling.harness.arguments import read_sizes, read_time_limit
from tiling.harness.benchmark import InterruptedWarning
from tiling.harness.columns import Row, as_table
from tiling.harness.machine import machine_labels
from tiling.harness.predicting import choose_gpu
from tiling.harness.progress import show_progress
from tiling.harness.sweeping.checking import Verifier
from tiling.harness.sweeping.configurations import list_configurations
from tiling.harness.sweeping.files import SWEEP, finished_rows
from tiling.harness.sweeping.identity import identify
from tiling.harness.sweeping.ranking import winners
from tiling.harness.sweeping.recipes import read_entrants
from tiling.harness.sweeping.trials import Trials
from tiling.harness.verification import Reference
from tiling.harness.writing import RowWriter
from tiling.kernels.description import read_dtype
from tiling.model.gpus import GPU

Choices = int | Iterable[Widths | None] | None


def sweep(
    sizes: int | Iterable[int] = 1024,
    kernels: Any = "tile",
    *,
    blocks: Choices = None,
    tiles: Choices = None,
    grids: Choices = None,
    dtype: DTypeLike = "float32",
    gpu: str | GPU | None = None,
    backend: str = "auto",
    csv: str | os.PathLike[str] | None = None,
    reference: Reference = np.matmul,
    ragged: bool = True,
    time_limit: float = 10.0,
    progress: bool = True,
    conclude: bool | None = None,
) -> pd.DataFrame:
    """Verify every configuration, and time it: measured on a GPU, or else predicted for `gpu`.

    A kernel is a name from KERNELS, a @cuda.jit kernel that takes (a, b, c) or
    (a, b, c, tile_width[, tile_height]), or a recipe: a function of (a, b, c, plan) that returns
    (kernel, grid, block, args). It must leave `reference(a, b)` in c.

    `blocks`, `tiles` and `grids` list widths, each an int or (x, y); None is a kernel's default.
    Returns a row per configuration. An illegal or wrong one has a `reason` in place of a time.
    Rows go to the file `csv` as they finish, and the same sweep carries on from that file.
    `conclude` prints the best configuration at the end, and by default follows `progress`.
    """
    chosen, entrants = choose_backend(backend), read_entrants(kernels)
    setups = list_configurations(read_sizes(sizes), entrants, blocks, tiles, grids)
    if not callable(reference):
        raise TypeError("reference must be a function of a and b, as in lambda a, b: a.T.")
    verifier = Verifier(read_dtype(dtype), reference, ragged)
    trials = Trials(chosen, choose_gpu(gpu, chosen), verifier, read_time_limit(time_limit))
    sweep_id = identify(
        list(map(str, setups)),
        [entrant.source for entrant in entrants],
        (verifier, trials.gpu, trials.measures, trials.device, tiling.__version__),
    )
    rows: dict[int, Row] = {} if csv is None else finished_rows(csv, sweep_id, len(setups))
    writer = None if csv is None else RowWriter(csv, SWEEP, list(rows.values()))
    waiting = {number: setup for number, setup in enumerate(setups, 1) if number not in rows}

    try:
        common = {**machine_labels(), "sweep_id": sweep_id}
        with show_progress(len(setups), progress, done=len(rows)) as begin_step:
            for number, setup in waiting.items():
                begin_step(str(setup))
                rows[number] = {"configuration": number, **trials.run(setup), **common}
                if writer:
                    writer.add(rows[number])
    except KeyboardInterrupt:
        message = f"Interrupted: keeping the {len(rows)} finished rows of {len(setups)}."
        warnings.warn(message, InterruptedWarning, stacklevel=2)
    results = as_table((rows[number] for number in sorted(rows)), SWEEP)
    results.attrs.update(interrupted=len(rows) < len(setups), resumed=len(setups) - len(waiting))
    if progress if conclude is None else conclude:
        print("\n\n".join(map(str, winners(results))) or "No configuration has a time.")
    return results
