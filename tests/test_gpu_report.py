import os
import subprocess
import sys

from benchmarks import gpu_report
from benchmarks.gpu_report import Step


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
    assert sum(step.limit_s for step in gpu_report.STEPS) < 8 * 60
