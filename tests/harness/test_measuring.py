"""Timing and forecasting, on methods whose times are scripted."""

import sys
from contextlib import contextmanager
from itertools import chain, repeat
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from tiling.device.backends import Backend
from tiling.harness import methods
from tiling.harness.forecasting import Forecast, memory_shortfall
from tiling.harness.jobs import Lap, Launch, bind_launch, device_job
from tiling.harness.measuring import measure
from tiling.harness.stopping import StoppingRule
from tiling.harness.verification import Problem

FLOAT32 = np.dtype("float32")


def scripted(time_ms_at, writes=True):
    sizes_run = []

    @contextmanager
    def open_job(a, b, c):
        def job():
            sizes_run.append(len(a))
            if writes:
                c[:] = a @ b
            time_ms = time_ms_at(len(a))
            return Lap(time_ms, total_ms=time_ms + 1)

        yield job

    return methods.Method("scripted", open_job), sizes_run


def test_the_first_run_is_verified_and_left_out_of_the_median():
    times = iter([900.0, 1.0, 2.0, 3.0, 4.0, 50.0])
    method, _ = scripted(lambda size: next(times))
    row = measure(method, Problem.random(5, FLOAT32), StoppingRule(max_repeats=5))
    assert (row["status"], row["time_ms"], row["total_ms"], row["repeats"]) == ("ok", 3, 4, 5)
    assert row["spread"] == 2 / 3


def test_a_method_that_writes_nothing_is_never_timed():
    method, sizes_run = scripted(lambda size: 1.0, writes=False)
    row = measure(method, Problem.random(5, FLOAT32), StoppingRule())
    assert row["status"] == "wrong"
    assert "time_ms" not in row
    assert sizes_run == [5]


def test_a_forecast_tells_overhead_from_work_without_trying_the_size():
    method, sizes_run = scripted(lambda size: 1 + (size / 32) ** 3)
    assert Forecast(method, FLOAT32).seconds_at(3200) == pytest.approx(1000, rel=0.05)
    assert max(sizes_run) == 128


def test_compiling_is_the_first_runs_excess():
    times = chain([702.0], repeat(2.0))
    forecast = Forecast(scripted(lambda size: next(times))[0], FLOAT32)
    forecast.seconds_at(16)
    assert forecast.compile_ms == 700


def test_a_gpus_own_memory_limits_the_size():
    gpu = mock.Mock()
    gpu.name = "gpu"
    gpu.cuda.current_context().get_memory_info().free = 2**20
    method = methods.Method("on_gpu", None, gpu)
    assert memory_shortfall(method, 256, FLOAT32) is None
    assert "GPU memory" in memory_shortfall(method, 300, FLOAT32)


def test_the_events_enclose_the_launch_alone():
    cuda = mock.MagicMock()
    cuda.device_array.side_effect = [cuda.a, cuda.b]
    cuda.to_device.side_effect = [cuda.c]
    cuda.event.side_effect = [cuda.before, cuda.after]
    cuda.event_elapsed_time.return_value = 7.0
    with device_job(cuda, lambda a, b, c: cuda.launch, *np.zeros((3, 2, 2))) as job:
        cuda.mock_calls.clear()
        assert job().time_ms == 7.0
        assert [name for name, *_ in cuda.mock_calls] == [
            *("a.copy_to_device", "b.copy_to_device", "synchronize"),
            *("before.record", "launch", "after.record", "after.synchronize"),
            *("c.copy_to_host", "synchronize", "event_elapsed_time"),
        ]


def test_on_a_gpu_only_numbas_own_call_is_left_to_time():
    kernel = mock.MagicMock()
    enqueue = bind_launch(Backend("gpu", "pretend", ""), Launch(kernel, (2, 3), 8, ("a", "b"), 64))
    kernel.__getitem__.assert_called_once_with(((2, 3, 1), (8, 1, 1), 0, 64))
    assert (enqueue.func, enqueue.args) == (kernel.__getitem__.return_value, ("a", "b"))


def test_cublas_runs_without_tf32_and_restores_the_users_choice(monkeypatch):
    mode, modes_used = {FLOAT32: "tf32"}, []
    linalg = SimpleNamespace(
        COMPUTE_TYPE_DEFAULT="plain", get_compute_type=mode.get, set_compute_type=mode.__setitem__
    )
    cupy = mock.Mock(matmul=lambda a, b, out: modes_used.append(mode[FLOAT32]))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy._core", SimpleNamespace(_routines_linalg=linalg))
    monkeypatch.setattr(methods, "find_spec", lambda name: cupy)
    monkeypatch.setattr(Backend, "cuda", mock.MagicMock())

    gpu = Backend("gpu", "pretend", "")
    assert methods.cublas_methods(gpu, np.dtype("int32")) == []
    assert methods.cublas_methods(Backend("emulator", "", ""), FLOAT32) == []
    (cublas,) = methods.cublas_methods(gpu, FLOAT32)
    with cublas.open_job(*np.zeros((3, 2, 2), FLOAT32)) as job:
        job()
    assert (modes_used, mode[FLOAT32]) == (["plain"], "tf32")
