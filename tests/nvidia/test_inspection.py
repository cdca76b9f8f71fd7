from pathlib import Path

import numpy as np
import pytest
from numba import float32, float64, int32, int64, uint8

import tiling
from tiling.cli import main
from tiling.device import emulated
from tiling.emulator.frontend import signatures
from tiling.nvidia.toolchain import find_disassembler
from tiling.scripts.loading import resolve

LEARNER = Path(__file__).parents[1] / "harness" / "learner.py"
FLOAT32 = np.dtype("float32")
MATRIX = float32[:, ::1]
lists_sass = pytest.mark.skipif(find_disassembler() is None, reason="needs nvdisasm")


def spelled(kinds):
    return list(map(signatures.spell, kinds))


@pytest.mark.parametrize(
    "name, args, kinds",
    [
        ("square_tiles", (), [MATRIX, MATRIX, MATRIX, int64, int64]),
        ("add", (), [float32[::1]] * 3),
        ("add", ("void(float64[::1, :], uint8[:], int32)",), [float64[::1, :], uint8[:], int32]),
        ("add", (np.ones((2, 2), np.float32), int32, 2.5), [MATRIX, int32, float64]),
    ],
)
def test_argument_types_are_guessed_read_or_taken_from_examples(name, args, kinds):
    found = signatures.argument_types(resolve(f"{LEARNER}:{name}"), args, FLOAT32)
    assert spelled(found) == spelled(kinds)


@pytest.mark.parametrize("text", ["float", "float32[3]", "Array", "print(1)", "int32,,int32"])
def test_text_that_is_no_type_is_refused(text):
    with pytest.raises(ValueError, match="not a type"):
        signatures.parse(text)


def test_a_kernel_with_a_signature_loads_without_a_gpu(tmp_path):
    (tmp_path / "widths.py").write_text("STEP = 2")
    (tmp_path / "mine.py").write_bytes(
        b"\xef\xbb\xbffrom numba import cuda\r\nfrom widths import STEP\r\n"
        b"table = [1]\r\ntable[0] = STEP\r\nSCALE = table[0]\r\n"
        b"@cuda.jit('void(int32[:])')\r\ndef scale(a):\r\n    a[0] *= SCALE\r\n"
    )
    kernel = resolve(f"{tmp_path / 'mine.py'}:scale")
    assert kernel.py_func.__globals__["SCALE"] == 2
    assert spelled(signatures.argument_types(kernel, (), FLOAT32)) == ["int32[:]"]


def test_without_the_toolchain_the_command_names_the_extra(monkeypatch, capsys):
    for module in ("tiling.nvidia.toolchain", "tiling.device.backends"):
        monkeypatch.setattr(f"{module}.installed_version", lambda name: None)
    with pytest.raises(SystemExit, match="1"):
        main(["inspect", "tuned"])
    assert "cu12" in capsys.readouterr().err


@pytest.mark.toolchain
@lists_sass
def test_a_kernel_of_the_kit_is_built_for_its_options_and_the_gpu():
    report = tiling.inspect("shared", gpu="a100", block=8, dtype="float64")
    assert (report.compute_capability, report.shared_bytes) == ((8, 0), 2 * 8 * 8 * 8)
    assert report.instruction_mix["DFMA"] % 8 == report.ffma_share == 0
    assert f"{report.registers} per thread" in str(report)


@pytest.mark.toolchain
def test_a_kernel_written_for_the_emulated_device_compiles():
    cuda = emulated

    @cuda.jit(device=True)
    def mirrored():
        return 31 - cuda.threadIdx.x

    @cuda.jit
    def reverse(cells):
        staged = cuda.shared.array(32, np.float32)
        staged[mirrored()] = cells[cuda.threadIdx.x]
        cuda.syncthreads()
        cells[cuda.threadIdx.x] = staged[cuda.threadIdx.x]

    assert tiling.inspect(reverse).shared_bytes == 128


@pytest.mark.toolchain
@pytest.mark.parametrize("listing", ["ptx", pytest.param("sass", marks=lists_sass)])
def test_a_listing_is_printed_as_it_comes(listing, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", f"{LEARNER}:per_cell", "--gpu", "h100", f"--{listing}"])
    out = capsys.readouterr().out
    assert "sm90" in out.lower().replace("_", "")
    assert {"ptx": "fma.rn.f32 \t", "sass": "FFMA"}[listing] in out
    assert "Registers" not in out
