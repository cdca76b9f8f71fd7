"""The emulator passes a call in silence if, and only if, NVIDIA's compiler takes it."""

import os
import random

import pytest

from tests.nvidia.generated_calls import calls, kernel_of, right_arguments
from tiling.device.backends import installed_version
from tiling.emulator.frontend.builtins import FUNCTIONS
from tiling.emulator.frontend.translation import Translation
from tiling.emulator.hooks import NOBODY
from tiling.errors import CompileError
from tiling.nvidia import toolchain

pytestmark = pytest.mark.toolchain

SAMPLE = int(os.environ.get("TILING_TEST_SEEDS", 3))  # calls of each function
# These come in large families, whose members are all made by one rule.
FAMILIES = [name for name in FUNCTIONS if name.startswith("libdevice") or name[-1].isdigit()]
# After one bad call of bf16's, numba-cuda refuses good ones too.
NAMES = sorted(
    {name for name in FUNCTIONS if not name.startswith("bf16.")} - {*FAMILIES}
    | {*random.Random(0).sample(FAMILIES, min(3 * SAMPLE, len(FAMILIES)))}
)


def emulator_accepts(kernel, kinds):
    translation = Translation(NOBODY, debug=False)
    try:
        translation.translate(kernel.py_func, kinds)
    except CompileError:
        return False
    return not translation.layout.objections


def nvidia_accepts(kernel, kinds):
    try:
        return bool(toolchain.compile_kernel(kernel, kinds).cubin)
    except CompileError:
        return False


@pytest.mark.parametrize("name", NAMES)
def test_the_verdicts_agree(name):
    if not installed_version("numba-cuda").startswith("0.30"):
        pytest.skip("the emulator follows numba-cuda 0.30")
    right = f"cuda.{name}({', '.join(right_arguments(name)[0])})"
    assert emulator_accepts(*kernel_of(right))
    lines = list(calls(name))
    for line in random.Random(name).sample(lines, min(SAMPLE, len(lines))):
        assert emulator_accepts(*kernel_of(line)) == nvidia_accepts(*kernel_of(line)), line
