"""Run numba-cuda's own tests on the emulator, each module in a process of its own.

    python benchmarks/numba_cuda_tests.py                  # the nine core modules
    python benchmarks/numba_cuda_tests.py print doc_examples.matmul --verbose

It needs numba-cuda, and `pip install pytest filecheck cffi ml_dtypes`.

A test counts unless it skips itself, passes without launching a kernel, or is stopped by the
emulator's refusal of float16 or of a request for compiler output. Any other refusal is a failure.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import textwrap
import traceback
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

CORE = (
    "sm",
    "sync",
    "constmem",
    "array_args",
    "atomics",
    "intrinsics",
    "math",
    "warp_ops",
    "forall",
)
OUTCOMES = ("passed", "failed", "float16", "compiler output", "no kernel", "skipped")
REQUIRED_RATE = 0.9


class Recorder(unittest.TestResult):
    """Writes a line as each test starts and ends, so that a crash names its test."""

    def __init__(self, log, launches):
        super().__init__()
        self.log, self.launches = log, launches

    def write(self, test, outcome, detail=""):
        print(json.dumps([test.id(), outcome, detail]), file=self.log, flush=True)

    def startTest(self, test):
        self.write(test, "failed", "the process crashed or ran out of time")
        self.launches.reset_mock()
        self.problems, self.skipped_itself = [], False

    def addError(self, test, err):
        problem = (judge(err[1]), describe(err[1]))
        if isinstance(test, unittest.TestCase):
            self.problems.append(problem)
        else:  # a fixture of the class or module
            self.write(test, *problem)

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(test, err)

    def addSkip(self, test, reason):
        self.skipped_itself = True

    def stopTest(self, test):
        if self.problems:
            self.write(test, *min(self.problems, key=lambda each: OUTCOMES.index(each[0])))
        elif self.launches.called:
            self.write(test, "passed")
        else:
            self.write(test, "skipped" if self.skipped_itself else "no kernel")


def describe(error):
    """The error, after the test's line and the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    ends = [*[frame for frame in frames if "test_" in frame.filename][-1:], *frames[-1:]]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in ends)
    return textwrap.indent(f"{places} {type(error).__name__}: {str(error).strip()[:400]}", "    ")


def judge(error):
    from tiling.errors import NotModelledError

    if type(error).__name__ == "Skipped":  # by pytest
        return "skipped"
    reason = str(error).partition("\n")[0] if isinstance(error, NotModelledError) else ""
    if "float16" in reason:
        return "float16"
    return "compiler output" if "reports on GPU code" in reason else "failed"


def run_here(module, log_path):
    import tiling
    from tiling.emulator.runner import Launch

    tiling.emulate()
    package, _, name = module.rpartition(".")
    path = f"numba.cuda.tests.{package or 'cudapy'}.test_{name}"
    tests = unittest.defaultTestLoader.loadTestsFromName(path)
    spy = mock.patch.object(Launch, "run", autospec=True, side_effect=Launch.run)
    with spy as launches, Path(log_path).open("w") as log:
        tests.run(Recorder(log, launches))


def run_apart(module, timeout):
    """The outcome of each test in the module, with the reason for a failure."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        command = [sys.executable, __file__, module, "--log", log]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
            death = done.returncode and f"{done.stderr[-2000:]}\nexit status {done.returncode}"
        except subprocess.TimeoutExpired:
            death = f"no end after {timeout} s"
        rows = map(json.loads, log.read_text().splitlines())
    results = {test: (outcome, detail) for test, outcome, detail in rows}
    return results | ({f"the module {module}": ("failed", death)} if death else {})


def show_row(label, cells):
    print(
        f"{label:<28}",
        *(f"{cell:>{len(o)}}" for cell, o in zip(cells, OUTCOMES, strict=True)),
        sep="  ",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("modules", nargs="*", default=CORE, help="such as sm or cudadrv.events")
    parser.add_argument("--jobs", type=int, default=1, help="modules to run at once")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each module")
    parser.add_argument("--verbose", action="store_true", help="show why each test failed")
    parser.add_argument("--log", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.log:
        return run_here(options.modules[0], options.log)

    total = Counter()
    show_row("module", OUTCOMES)
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = pool.map(lambda module: run_apart(module, options.timeout), options.modules)
        for module, results in zip(options.modules, runs, strict=True):
            counts = Counter(outcome for outcome, _ in results.values())
            total += counts
            show_row(module, [counts[outcome] for outcome in OUTCOMES])
            for test, (outcome, detail) in results.items():
                if outcome == "failed":
                    print(f"  FAILED {test}", *[detail] * options.verbose, sep="\n", flush=True)
    show_row("all", [total[outcome] for outcome in OUTCOMES])
    counted = total["passed"] + total["failed"]
    rate = total["passed"] / max(counted, 1)
    print(f"{total['passed']} of {counted} tests that run kernels pass ({rate:.1%}).")
    return int(rate < REQUIRED_RATE)


if __name__ == "__main__":
    sys.exit(main())
