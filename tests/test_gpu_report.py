import os
import re
import subprocess
import sys

import pytest

from benchmarks import gpu_report, sanitizer
from benchmarks.gpu_report import Step
from tiling.results.csv_files import as_table


def test_without_a_gpu_no_report_is_written(tmp_path):
    run = subprocess.run(
        [sys.executable, gpu_report.__file__, tmp_path / "report.md"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
        capture_output=True,
        text=True,
    )
    assert (run.returncode, len(run.stderr.splitlines())) == (1, 1)
    assert not list(tmp_path.iterdir())


def test_a_step_that_fails_or_hangs_does_not_cost_the_later_ones(tmp_path):
    steps = (
        Step("Fails", "-c 1/0", 60),
        Step("Hangs", "-c __import__('time').sleep(60)", 0.2),
        Step("Writes", "-c print(6*7,file=open(__import__('sys').argv[1],'w')) {csv}", 60),
    )
    assert not gpu_report.write_report(tmp_path / "report.md", "none", steps)
    _, fails, hangs, writes = (tmp_path / "report.md").read_text().split("## ")
    assert "ZeroDivisionError" in fails
    assert "time limit" in hangs
    assert "csv\n42\n" in writes


def test_the_limits_keep_the_report_under_eight_minutes():
    assert sum(step.limit_s for step in gpu_report.steps_up_to()) < 8 * 60


def invented(*rows):
    names = ("size", "method", "origin", "device", "time_ms")
    fixed = {"runs_on": "gpu", "dtype": "float32"}
    return as_table(dict(zip(names, row, strict=True), **fixed) for row in rows)


@pytest.mark.parametrize(
    "cublas_ms, words",
    [(38, ["95.0%", "meets"]), (20, ["50.0%", "misses"]), (None, ["not measured"])],
)
def test_tuned_is_compared_with_cublas_by_measured_times_alone(cublas_ms, words):
    results = invented(
        (4096, "tuned", "measured", "Tesla T4", 40),
        (4096, "tuned", "predicted", "T4", 1),
        (4096, "cublas", "measured", "Tesla T4", cublas_ms),
    )
    assert all(word in gpu_report.tuned_against_cublas(results) for word in words)


@pytest.mark.parametrize(
    "device, words", [("Tesla T4", "1.75 at the median, and 2.00"), ("Voodoo", "not measured")]
)
def test_the_models_error_is_for_large_sizes_on_the_same_gpu(device, words):
    times = [(16, 1, 9), (1024, 2, 3), (4096, 80, 40)]
    results = invented(
        *((size, "tile", "measured", device, ms) for size, ms, _ in times),
        *((size, "tile", "predicted", "T4", ms) for size, _, ms in times),
    )
    assert words in gpu_report.model_error(results)


@pytest.mark.parametrize("blamed, agrees", [("faulty", True), ("sound", False)])
def test_check_is_held_against_what_the_sanitizer_says(monkeypatch, capsys, blamed, agrees):
    def pretend(command, **options):
        return subprocess.CompletedProcess(command, 0, f"survived\nat {blamed}_{command[2]}", "")

    monkeypatch.setattr(sanitizer.subprocess, "run", pretend)
    assert sanitizer.compare("compute-sanitizer") == agrees
    found = re.findall(r"faulty_\w+: check finds ([\w-]+)", capsys.readouterr().out)
    assert found == ["out-of-bounds", "race", "uninitialized-read", "barrier-divergence"]
