import os
import subprocess
import sys

import pytest

from tiling.device import backends
from tiling.device.backends import Probe, choose_backend
from tiling.errors import BackendError

WORKING = Probe("Tesla T4", (7, 5))
MISSING = Probe(problem="the driver is missing", remedy="Install the driver.")


@pytest.fixture
def machine(monkeypatch):
    """Sets what the probe finds, and TILING_BACKEND."""

    def set_up(found, variable=""):
        monkeypatch.setattr(backends, "probe_gpu", lambda: found)
        monkeypatch.setattr(backends, "probe_gpu", lambda: found)
        monkeypatch.setenv("TILING_BACKEND", variable)

    return set_up


@pytest.mark.parametrize(
    "found, variable, asked, chosen",
    [
        (WORKING, "", "auto", "gpu"),
        (MISSING, "", "auto", "emulator"),
        (WORKING, "auto", "auto", "gpu"),
        (WORKING, " Emulator ", "auto", "emulator"),
        (WORKING, "emulator", "gpu", "gpu"),
        (None, "gpu", "emulator", "emulator"),  # None: the GPU must not even be tried
    ],
)
def test_the_argument_beats_the_variable_which_beats_the_probe(
    machine, found, variable, asked, chosen
):
    machine(found, variable)
    backend = choose_backend(asked)
    assert (backend.name, backend.origin, backend.cuda.__name__) == {
        "gpu": ("gpu", "measured", "numba.cuda"),
        "emulator": ("emulator", "emulated", "tiling.device.emulated"),
    }[chosen]


@pytest.mark.parametrize("variable, asked", [("", "gpu"), ("gpu", "auto")])
def test_asking_for_a_missing_gpu_gives_the_cause_and_the_cure(machine, variable, asked):
    machine(MISSING, variable)
    with pytest.raises(BackendError, match=f"{MISSING.problem}. {MISSING.remedy}"):
        choose_backend(asked)


def test_a_misspelt_variable_is_blamed_by_name(machine):
    machine(WORKING, "cuda")
    with pytest.raises(ValueError, match="TILING_BACKEND=cuda"):
        choose_backend()


@pytest.mark.parametrize(
    "found, variable, expected",
    [
        (WORKING, "", {"Back end": "gpu", "GPU": "Tesla T4", "Compute capability": "7.5"}),
        (MISSING, "", {"Back end": "emulator", "To use a GPU": MISSING.remedy}),
        (MISSING, "gpu", {"Back end": "none", "TILING_BACKEND": "'gpu'"}),
        (WORKING, "cuda", {"Back end": "none"}),
    ],
)
def test_the_diagnosis_survives_what_it_diagnoses(machine, found, variable, expected):
    machine(found, variable)
    assert expected.items() <= dict(backends.diagnose()).items()


def test_a_broken_installation_is_a_finding_not_a_crash(monkeypatch):
    def is_available():
        raise OSError("libnvvm.so: cannot open\nmany more lines")

    monkeypatch.setattr("numba.cuda.is_available", is_available)
    found = backends._probe_once.__wrapped__()
    assert not found.works
    assert found.problem.endswith("(OSError: libnvvm.so: cannot open)")


def test_the_simulator_is_no_gpu_but_can_load_the_kernels():
    script = (
        "import tiling\n"
        "from tiling.device.backends import choose_backend\n"
        "for rung in tiling.KERNELS.values(): rung.configure((9, 9), 'float32')\n"
        "tiling.KERNELS['register'].configure((9, 9), 'float32', block=32)\n"
        "print(choose_backend().name, choose_backend().reason)"
    )
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1", "TILING_BACKEND": ""}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert run.stderr == ""
    assert run.stdout.startswith("emulator")
    assert "NUMBA_ENABLE_CUDASIM" in run.stdout
