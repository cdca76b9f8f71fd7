"""Learn CUDA grid, block and tile indexing with Numba, with or without a GPU."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each public name is imported on first use, so that `import tiling` loads nothing heavy.
_HOMES = {
    "plan": "tiling.geometry",
    "KERNELS": "tiling.kernels",
    "matmul": "tiling.product",
    "launch": "tiling.device.launching",
    "emulate": "tiling.device.emulation",
    "check": "tiling.checker",
    "inspect": "tiling.model.inspection",
    "profile": "tiling.model.profiling",
    "occupancy": "tiling.model.residency",
    "predict": "tiling.model.prediction",
    "timeline": "tiling.tracking",
    "bench": "tiling.harness",
    "sweep": "tiling.harness",
    "prefetch": "tiling.feeding",
    "pipeline": "tiling.feeding",
    "StreamSpreader": "tiling.feeding",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "cuda":
        return import_module("tiling.cuda")
    if name not in _HOMES:
        raise AttributeError(f"module 'tiling' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "cuda"]
