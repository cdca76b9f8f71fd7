"""Columns of numbers as short text. `log.js` unpacks them."""

import base64
import zlib
from typing import Any

import numpy as np

from tiling.pictures.replay import Log, Replay


def pack(column: np.ndarray, dtype: str) -> str:
    return base64.b64encode(zlib.compress(column.astype(dtype).tobytes())).decode()


def pack_log(replay: Replay, log: Log) -> dict[str, Any]:
    """Indices move in even strides, so each is kept as the change since its step's last."""
    order = np.argsort(log.step, kind="stable")
    numbers = log.number[order]
    is_first = np.diff(log.step[order], prepend=-1) != 0
    changes = np.empty_like(numbers)
    changes[order] = np.where(is_first, numbers, np.diff(numbers, prepend=0))
    return {
        "step": pack(log.step, "<u4"),
        "thread": pack(log.thread, "<u2"),
        "change": pack(changes, "<i8"),
        "detail": pack(_details(replay, log), "<f8"),
        "complete": log.is_complete,
    }


def _details(replay: Replay, log: Log) -> np.ndarray:
    """The second index of a stray, or the value that enters shared memory: NaN if not known."""
    details = np.zeros(len(log.step))
    for n, step in enumerate(replay.steps):
        if step.verb == "strays" and step.axes > 1:
            details[log.step == n] = log.detail[log.step == n]
        elif step.verb in ("writes", "updates") and replay.regions[step.array].space == "shared":
            dtype, rows = replay.regions[step.array].cells.dtype, log.step == n
            details[rows] = np.nan
            if step.verb == "writes" and dtype.kind in "biuf":
                with np.errstate(invalid="ignore"):  # poisoned memory holds NaNs of any kind
                    details[rows] = log.detail[rows].astype(f"u{dtype.itemsize}").view(dtype)
    return details
