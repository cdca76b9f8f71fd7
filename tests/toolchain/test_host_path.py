"""The driver calls that the kit makes through the real numba-cuda, seen by a stand-in driver."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.toolchain
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    compiler = shutil.which("cc") or shutil.which("gcc")
    if sys.platform != "linux" or compiler is None:
        pytest.skip("the stand-in driver needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    library = folder / "libcuda.so.1"
    subprocess.run(
        [compiler, *flags, "-o", library, HERE / "stand_in_driver.c", "-ldl"], check=True
    )
    (folder / "libcuda.so").symlink_to(library)
    return folder


@pytest.fixture(scope="module")
def observed(driver_folder):
    """Every scenario of host_calls.py, from one process: loading numba-cuda takes seconds."""
    search_path = filter(None, [str(driver_folder), os.environ.get("LD_LIBRARY_PATH")])
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(search_path),
        "STAND_IN_LOG": str(driver_folder / "calls.log"),
        "TILING_BACKEND": "auto",
    }
    command = [sys.executable, HERE / "host_calls.py"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    return {**json.loads(run.stdout), "stderr": run.stderr}


def work(calls):
    """The calls less frees and waits, which versions of numba-cuda place differently."""
    return [call for call in calls if call not in ("free", "synchronize")]


def names(calls):
    return [call.split()[0] for call in calls]


def test_a_gpu_that_computes_nothing_is_not_chosen(observed):
    assert observed["probe"]["device_name"] == "Stand-in"
    assert observed["probe"]["compute_capability"] == [7, 5]
    assert "wrong result" in observed["probe"]["problem"]
    assert observed["backend"] == "emulator"


def test_small_grids_bring_no_warnings(observed):
    assert observed["stderr"] == ""


def test_matmul_copies_the_inputs_in_and_only_the_product_out(observed):
    assert work(observed["matmul"]["calls"]) == [
        f"allocate {5 * 7 * 4}",
        f"copy_in {5 * 7 * 4}",
        f"allocate {7 * 70 * 4}",
        f"copy_in {7 * 70 * 4}",
        f"allocate {5 * 70 * 4}",
        "launch grid=3,1,1 block=16,16,1 shared=0",
        f"copy_out {5 * 70 * 4}",  # a copy that is not async waits for the kernel
    ]
    assert observed["matmul"]["result"] == [5, 70]


def test_tuned_is_accepted_by_the_real_dispatcher(observed):
    calls = observed["matmul_with_capped_registers"]["calls"]
    assert "launch grid=2,1,1 block=16,16,1 shared=0" in calls


def test_launch_takes_a_host_array_there_and_back(observed):
    calls = observed["launch_on_host_array"]["calls"]
    assert [call.replace("copy_in_async", "copy_in") for call in work(calls)] == [
        "allocate 48",
        "copy_in 48",
        "launch grid=2,1,1 block=3,1,1 shared=64",
        "copy_out 48",
    ]


def test_launch_on_a_device_array_neither_copies_nor_waits(observed):
    calls = [call for call in observed["launch_on_device_array"]["calls"] if call != "free"]
    assert names(calls) == ["allocate", "launch"]


def test_bench_gives_no_time_for_a_kernel_that_wrote_nothing(observed):
    row = observed["bench"]["result"]
    assert (row["status"], row["time_ms"]) == ("wrong", None)


def test_bench_has_only_the_launch_between_its_events(observed):
    lap = [
        *("copy_in", "copy_in", "synchronize"),
        *("record_event", "launch", "record_event", "wait_for_event"),
        *("copy_out", "synchronize", "read_events"),
    ]
    row, calls = (observed["bench_without_verifying"][key] for key in ("result", "calls"))
    assert row["repeats"] > 1
    assert names(calls)[-len(lap) * row["repeats"] :] == lap * row["repeats"]
    assert (row["time_ms"], row["origin"], row["device"]) == (2.5, "measured", "Stand-in")
