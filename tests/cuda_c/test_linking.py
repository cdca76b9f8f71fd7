"""Numba kernels that call device functions in CUDA C."""

from pathlib import Path

import numpy as np
import pytest
from numba import float32

import tiling
from tiling.device import emulated as cuda
from tiling.errors import CompileError, NotModelledError, OutOfBoundsError
from tiling.nvidia import toolchain

SOURCE = """
extern "C" __device__ int weigh(float *result, float x, int i) {
    float weights[2] = {0.5f, 4.0f};
    *result = x * weights[i];
    return 0;
}
extern "C" __device__ unsigned char next(unsigned char x) { return x + 1; }
extern "C" __device__ float at(float *cells, int i) { return cells[i]; }
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "library.cu").write_text(SOURCE)
    return str(tmp_path / "library.cu")


def kernel_calling(function):
    @cuda.jit
    def apply(a):
        i = cuda.grid(1)
        a[i] = function(a[i], i)

    return apply


def test_a_fault_inside_the_function_is_shown_in_the_c(file):
    kernel = kernel_calling(cuda.declare_device("weigh", "float32(float32, int32)", link=file))
    a = np.float32([3, 5, 7])
    kernel[1, 2](a)
    assert a.tolist() == [1.5, 20, 7]
    assert "*result = x * weights[i];" in str(tiling.check(kernel, 1, 3, a))


def test_with_the_c_abi_the_result_is_returned_and_wraps_as_declared(file):
    following = cuda.declare_device("next", "uint8(uint8)", link=[file], abi="c")
    a = np.int64([7, 255, 256])
    kernel_calling(cuda.jit(lambda x, i: following(x), device=True))[1, 3](a)
    assert a.tolist() == [8, 0, 1]


@pytest.mark.parametrize(
    ("sig", "link", "cause"),
    [("int32(int32, int32)", None, "link="), ("int32(complex64, int32)", "a.cu", "complex64")],
)
def test_what_cannot_be_linked_is_refused(sig, link, cause):
    with pytest.raises(NotModelledError, match=cause):
        kernel_calling(cuda.declare_device("weigh", sig, link))[1, 1](np.zeros(1))


def test_an_error_in_the_c_names_its_line(file):
    Path(file).write_text(SOURCE.replace("x * weights", "x * wieghts"))
    weigh = cuda.declare_device("weigh", "float32(float32, int32)", link=file)
    with pytest.raises(CompileError, match="wieghts") as caught:
        kernel_calling(weigh)[1, 1](np.zeros(1))
    assert (caught.value.place.file, caught.value.line) == (file, 4)


@pytest.mark.toolchain
def test_nvidias_toolchain_links_it_too(file):
    kernel = kernel_calling(cuda.declare_device("weigh", "float32(float32, int32)", link=file))
    assert "mul.f32" in toolchain.compile_kernel(kernel, [float32[::1]]).ptx


@pytest.mark.toolchain  # whose environment has cffi
def test_an_array_goes_as_a_pointer_whose_indices_are_checked(file):
    ffi = pytest.importorskip("cffi").FFI()
    at = cuda.declare_device("at", "float32(CPointer(float32), int32)", link=file, abi="c")

    @cuda.jit
    def pick(a, i):
        a[0] = at(ffi.from_buffer(a[1:]), i)

    pick[1, 1](a := np.float32([3, 5, 7]), 1)
    assert a[0] == 7
    with pytest.raises(OutOfBoundsError):
        pick[1, 1](a, 2)


def test_an_empty_asm_does_nothing():
    source = '__global__ void k(int *a) { a[0] = 1; asm volatile("" ::: "memory"); a[0] += 2; }'
    tiling.launch(tiling.from_c(source), 1, 1, a := np.zeros(1, "int32"), backend="emulator")
    assert a[0] == 3
