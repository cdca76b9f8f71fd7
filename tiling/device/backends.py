"""Choosing between the GPU and the emulator."""

import os
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from tiling.device import probe as probing
from tiling.device.probe import probe_gpu
from tiling.errors import BackendError

BACKEND_NAMES = ("auto", "gpu", "emulator")
BACKEND_VARIABLE = "TILING_BACKEND"


@dataclass(frozen=True)
class Backend:
    """A place to run kernels, and why it was chosen."""

    name: str
    device_name: str
    reason: str

    @property
    def cuda(self) -> ModuleType:
        """The host API: `numba.cuda`, or the emulated device that mirrors it."""
        return import_module("numba.cuda" if self.name == "gpu" else "tiling.device.emulated")

    @property
    def origin(self) -> str:
        """The label of any time taken on this back end."""
        return "measured" if self.name == "gpu" else "emulated"


def choose_backend(name: str = "auto") -> Backend:
    """The back end called `name`. "auto" obeys TILING_BACKEND, or else prefers a working GPU."""
    if name == "auto" and probing.emulating:
        return _emulator("tiling.emulate() has been called.")
    name, request = _resolve(name)
    if name == "emulator":
        return _emulator(f"{request} asks for the emulator.")

    probe = probe_gpu()
    if probe.works:
        reason = "A test kernel ran correctly on the GPU."
        if name == "gpu":
            reason = f"{request} asks for the GPU, and a test kernel ran correctly on it."
        return Backend("gpu", probe.device_name, reason)
    if name == "gpu":
        raise BackendError(
            f"{request} needs a working GPU, but {probe.problem}. {probe.remedy} "
            'To run on the CPU instead, choose the back end "emulator".'
        )
    return _emulator(f"There is no working GPU: {probe.problem}.")


def _resolve(name: str) -> tuple[str, str]:
    """The name that is in force, and the setting that it came from."""
    request = f"backend={name!r}"
    if name == "auto" and (default := os.environ.get(BACKEND_VARIABLE, "").strip()):
        name, request = default.lower(), f"{BACKEND_VARIABLE}={default}"
    if name not in BACKEND_NAMES:
        raise ValueError(f"{request} is not a back end. Choose from {', '.join(BACKEND_NAMES)}.")
    return name, request


def _emulator(reason: str) -> Backend:
    return Backend("emulator", "CPU emulator", reason)
