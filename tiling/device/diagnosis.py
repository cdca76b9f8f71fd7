"""The facts that `tiling doctor` prints."""

import os
import platform

import tiling
from tiling.device.backends import BACKEND_VARIABLE, choose_backend
from tiling.device.probe import probe_gpu
from tiling.errors import BackendError
from tiling.installation import installed_version

_PACKAGES = ("numba", "numba-cuda", "numpy")
_VARIABLES = (BACKEND_VARIABLE, "CUDA_VISIBLE_DEVICES", "NUMBA_ENABLE_CUDASIM")

Facts = list[tuple[str, str]]


def diagnose() -> Facts:
    """(label, value) pairs about the back end and the machine. A fault is one more fact."""
    return [
        *_backend_facts(),
        *_gpu_facts(),
        ("System", f"{platform.system()} {platform.machine()}, {os.cpu_count()} logical CPUs"),
        ("Python", platform.python_version()),
        ("tiling", tiling.__version__),
        *((name, installed_version(name) or "not installed") for name in _PACKAGES),
        *((name, repr(os.environ[name])) for name in _VARIABLES if name in os.environ),
    ]


def _backend_facts() -> Facts:
    try:
        backend = choose_backend()
    except (BackendError, ValueError) as error:
        return [("Back end", "none"), ("Why", str(error))]
    return [("Back end", backend.name), ("Why", backend.reason), ("Times are", backend.origin)]


def _gpu_facts() -> Facts:
    probe = probe_gpu()
    facts = [("GPU", probe.device_name or "none found")]
    if probe.compute_capability:
        facts.append(("Compute capability", "{}.{}".format(*probe.compute_capability)))
    if not probe.works:
        if probe.device_name:
            facts.append(("GPU problem", probe.problem))
        facts.append(("To use a GPU", probe.remedy))
    return facts
