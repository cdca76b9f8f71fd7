"""The model's predictions, as rows that stand beside timed ones."""

from contextlib import suppress

import numpy as np
import pandas as pd

from tiling.device.backends import Backend
from tiling.harness.columns import Row, completed
from tiling.harness.jobs import Launch
from tiling.model.gpus import GPU, find_gpu
from tiling.model.prediction import Prediction, predict
from tiling.model.transfers import transfer_ms

DEFAULT_GPU = "T4"


def choose_gpu(gpu: str | GPU | None, backend: Backend) -> GPU:
    """The GPU to predict for: the one named, or else the one in use if it is listed, or a T4."""
    if gpu is not None:
        return find_gpu(gpu)
    return _listed(backend.device_name) or find_gpu(DEFAULT_GPU)


def predict_launch(parts: Launch, gpu: GPU) -> Prediction:
    kernel, grid, block, args, shared_bytes = parts
    return predict(kernel, grid, block, *args, gpu=gpu, shared_bytes=shared_bytes)


def time_columns(prediction: Prediction) -> Row:
    """The copies are from pageable memory, as the harness's own are."""
    copy_in_ms, copy_out_ms = (
        sum((transfer_ms(nbytes, prediction.gpu) for nbytes in copies), 0.0)
        for copies in (prediction.bytes_to_gpu, prediction.bytes_to_host)
    )
    low_ms, high_ms = prediction.range_ms
    return {
        "time_ms": prediction.time_ms,
        "low_ms": low_ms,
        "high_ms": high_ms,
        "copy_in_ms": copy_in_ms,
        "copy_out_ms": copy_out_ms,
        "total_ms": prediction.time_ms + copy_in_ms + copy_out_ms,
        "bound": prediction.bound,
    }


def model_errors(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each time that was both measured and predicted on one GPU.

    `miss` is the larger of the two times over the smaller.
    """
    rows = completed(results).dropna(subset="time_ms").query("runs_on == 'gpu'")
    rows["device"] = [gpu.name if (gpu := _listed(name)) else name for name in rows["device"]]
    keys = ["size", "method", "device", "dtype", "grid", "block", "tile"]
    measured, predicted = (
        rows[rows["origin"] == origin][[*keys, "time_ms"]].rename(
            columns={"time_ms": f"{origin}_ms"}
        )
        for origin in ("measured", "predicted")
    )
    pairs = measured.merge(predicted, on=keys)
    ratio = pairs["predicted_ms"] / pairs["measured_ms"]
    return pairs.assign(miss=np.maximum(ratio, 1 / ratio))


def _listed(name: str) -> GPU | None:
    with suppress(ValueError):
        return find_gpu(name)
    return None
