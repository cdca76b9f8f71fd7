"""`emulate` and `tiling run` change a whole process, so each test has one of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def python(*args, **environment):
    command = [sys.executable, *map(str, args)]
    environment = os.environ | {"PYTHONUTF8": "1"} | environment
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment)


@pytest.mark.parametrize("simulator", ["0", "1"])
def test_emulate_reaches_what_was_imported_and_decorated_before(simulator):
    done = python(HERE / "existing_code.py", NUMBA_ENABLE_CUDASIM=simulator, TILING_BACKEND="gpu")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "lanes": [2, 3, 4],
        "filled": [7, 7],
        "drawn": True,
        "reduced": 44850,
        "vectorised": [0.5, 1.5, 2.5],
        "is a device array": True,
        "back end": "emulator",
        "GPU": False,
    }


SCRIPT = """\
import os, sys
os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
import numpy as np
from numba import cuda
from beside import WIDTH

@cuda.jit
def lanes(a):
    a[cuda.grid(1)] = cuda.syncthreads_count(1)  # é

if __name__ == "__main__":
    a = np.zeros(3, int)
    lanes[1, WIDTH](a)
    print(a.tolist(), sys.argv[1:])
    if "stray" in sys.argv:
        lanes[2, WIDTH](a)
    sys.exit(7)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "beside.py").write_text("WIDTH = 3")
    path = tmp_path / "übung 1 [b].txt"
    path.write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    return path


def test_a_script_has_its_own_folder_arguments_and_status(script):
    done = python("-m", "tiling", "run", script, "--help", "-n", "a b")
    assert (done.stdout, done.stderr) == ("[3, 3, 3] ['--help', '-n', 'a b']\n", "")
    assert done.returncode == 7


def test_a_traceback_shows_the_scripts_lines_only(script):
    done = python("-m", "tiling", "run", script, "stray")
    files = [line.strip() for line in done.stderr.splitlines() if line.startswith("  File")]
    assert files == [f'File "{script}", line 16, in <module>', f'File "{script}", line 9, in lanes']
    assert done.returncode == 1


@pytest.mark.parametrize("name", ["missing.py", "lesson.ipynb"])
def test_what_is_no_script_is_one_line_of_error(tmp_path, name):
    (tmp_path / "lesson.ipynb").write_text("{}")
    done = python("-m", "tiling", "run", tmp_path / name)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert name in done.stderr


@pytest.mark.toolchain
def test_a_quick_part_of_numba_cudas_own_tests():
    pytest.importorskip("filecheck")
    command = HERE.parents[1] / "benchmarks" / "numba_cuda_tests.py"
    done = python(command, "sync", "warp_ops", "--verbose")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "FAILED" not in done.stdout
