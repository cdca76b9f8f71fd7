"""What a GPU refuses still runs on the emulator, with a warning, and `check` calls it a fault."""

import subprocess
import sys
import warnings

import numba
import numpy as np
import pytest
from numba import cuda

import tiling
from tiling.device.backends import choose_backend, installed_version
from tiling.errors import UnsupportedOnGpuWarning
from tiling.timelines import operations

IN_KERNELS = [
    "a[0] = cuda.syncthreads_count(a[1] > 0)",
    "a[0] = cuda.syncthreads_or(a[1] > 0)",
    "cuda.atomic.add(a, (0,), 1)",
    "cuda.atomic.add(a, 0, val=1)",
    "a[0] = len(cuda.threadIdx) - 2",
    "a[0] = cuda.shfl_sync(1, a[1], 0.0)",
    "a[0] = cuda.shfl_sync(1, a[1], numba.uint8(0))",
]
ON_THE_HOST = [
    "k[[1], [4]](d, 0)",
    "k[np.int64(1), 3](d, 0)",
    "k[1, 4, cuda.stream()](np.ones(4), 0)",
    "k[1, 4](d, None)",
    "d[::-1].copy_to_host()",
    "d[...]",
    "cuda.device_array(np.int64(3))",
    "cuda.device_array(3, numba.float32)",
    "cuda.event().record(None)",
    "cuda.stream().add_callback(lambda *args: None)",
]


@pytest.mark.parametrize("line", IN_KERNELS)
def test_such_a_line_of_a_kernel_runs_with_a_warning_and_is_a_fault(line):
    exec(f"def kernel(a):\n    {line}", names := {"cuda": cuda, "numba": numba})
    kernel, a = cuda.jit(names["kernel"]), np.array([0, 1])
    assert [(f.kind, f.lines) for f in tiling.check(kernel, 1, 1, a).faults] == [
        ("unsupported-on-gpu", (2,))
    ]
    with pytest.warns(UnsupportedOnGpuWarning):
        tiling.launch(kernel, 1, 1, a, backend="emulator")
    assert a[0] == 1


@pytest.mark.parametrize("line", ON_THE_HOST)
def test_such_host_code_gets_a_warning_here_and_fails_on_a_gpu(backend, line):
    api = choose_backend(backend).cuda
    names = {"cuda": api, "np": np, "numba": numba, "d": api.to_device(np.ones(4))}
    names["k"] = api.jit(lambda a, b: None)
    if backend == "emulator":
        with pytest.warns(UnsupportedOnGpuWarning):
            exec(line, names)
        api.synchronize()
    elif installed_version("numba-cuda") != "0.30.4":
        pytest.skip("the warnings follow numba-cuda 0.30.4")
    else:
        with pytest.raises((TypeError, ValueError, RuntimeError, AttributeError)):
            exec(line, names)


def test_in_a_checked_script_it_is_a_fault(tmp_path):
    source = "from numba import cuda\ncuda.device_array(4)[::-1].copy_to_host()"
    (script := tmp_path / "script.py").write_text(source)
    done = subprocess.run([sys.executable, "-m", "tiling", "check", script], capture_output=True)
    assert done.returncode == 1 and b"[unsupported-on-gpu]" in done.stdout


@cuda.jit
def write_both(first, second):
    first[0] = 1
    second[1] = first[0] + second[0]


def test_one_numpy_array_given_twice_is_two_copies_and_the_last_comes_back(backend):
    a = np.zeros(2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnsupportedOnGpuWarning)
        tiling.launch(write_both, 1, 1, a, a, backend=backend)
    assert a.tolist() == [0, 1]
    assert [w.category for w in caught].count(UnsupportedOnGpuWarning) == (backend == "emulator")
    assert [fault.kind for fault in tiling.check(write_both, 1, 1, a, a).faults] == [
        "unsupported-on-gpu"
    ]


def test_launch_takes_a_numpy_array_on_a_stream(backend):
    a, b = np.zeros(2), np.zeros(2)
    stream = choose_backend(backend).cuda.stream()
    tiling.launch(write_both, 1, 1, a, b, backend=backend, stream=stream)
    assert (a[0], b[1]) == (1, 1)


@cuda.jit
def shift(source, target):
    i = cuda.grid(1)
    target[i] = source[i]


def test_check_and_profile_see_how_device_arrays_lie(backend):
    cells = choose_backend(backend).cuda.to_device(np.ones(128, np.float32))
    assert tiling.check(shift, 1, 32, cells[:32], cells[1:33]).faults[0].pattern == "aliased"
    aligned, skewed = (tiling.profile(shift, 1, 32, cells[n:], cells[64:]) for n in (0, 1))
    assert [each.accesses[0].transactions for each in (aligned, skewed)] == [4, 5]


def test_check_sees_that_a_device_array_is_uninitialised(backend):
    source = f"""
import os; os.environ["TILING_BACKEND"] = {backend!r}
import tiling
from tiling import cuda

@cuda.jit
def bump(a):
    a[0] += 1

print(tiling.check(bump, 1, 1, cuda.device_array(4, "float32")).faults[0].kind)
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.stdout.strip() == "uninitialized-read", done.stderr


def test_a_timeline_lets_a_slice_be_assigned(backend):
    cells = choose_backend(backend).cuda.to_device(np.zeros(4))
    with tiling.timeline(backend=backend) as timeline:
        cells[1:3] = 5
    assert timeline.ok and timeline.spans and cells.copy_to_host().tolist() == [0, 5, 5, 0]


@pytest.mark.gpu
def test_a_timeline_on_a_gpu_analyses_no_launch_until_it_is_over(monkeypatch):
    api, asked = choose_backend("gpu").cuda, []
    monkeypatch.setattr(operations, "may_write_to", lambda *args: not asked.append(args))
    source, target = api.to_device(np.ones((2, 32)))
    with tiling.timeline(backend="gpu") as timeline:
        for stream in (api.stream(), api.stream()):
            tiling.launch(shift, 1, 32, source, target, backend="gpu", stream=stream)
        api.synchronize()
        assert not asked
    assert [fault.kind for fault in timeline.faults] == ["stream-race"] and asked
