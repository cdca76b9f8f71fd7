"""Objects that pass on the CUDA Array Interface of an emulated array."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tiling
from tiling.device import emulated as cuda


def wrap(array, **changes):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes)


@cuda.jit
def double(a, out):
    i = cuda.grid(1)
    cuda.stcs(out, i, 2 * cuda.ldca(a, i))


@pytest.mark.parametrize("allocate", [cuda.device_array, cuda.managed_array])
def test_a_kernel_writes_through_a_wrapper(allocate):
    a, out = cuda.to_device(np.arange(4.0)), allocate(4)
    double[1, 2](wrap(a[::2]), wrap(out))
    tiling.launch(double, 1, 2, wrap(a[1::2]), wrap(out[2:]), backend="emulator")
    assert out.copy_to_host().tolist() == [0, 4, 2, 6]


def test_a_wrapper_may_be_a_global():
    table = wrap(cuda.to_device(np.arange(3.0)))

    @cuda.jit
    def last(out):
        out[0] = table[2]

    last[1, 1](out := np.zeros(1))
    assert out[0] == 2


def test_check_sees_through_a_wrapper():
    report = tiling.check(double, 1, 2, wrap(cuda.device_array(2)), np.zeros(2))
    assert [fault.kind for fault in report.faults] == ["uninitialized-read"]


def test_taking_one_waits_for_its_stream():
    stream, out = cuda.stream(), cuda.pinned_array(2)
    a = cuda.to_device(np.ones(2), stream)
    a.copy_to_host(out, stream)
    assert cuda.as_cuda_array(wrap(a)).stream.handle == stream.handle
    assert out.tolist() == [1, 1]


def test_no_wrapper_reaches_other_memory():
    a = cuda.device_array(4)
    with pytest.raises(TypeError, match="too small"):
        cuda.as_cuda_array(wrap(a, shape=(5,)))
    with pytest.raises(TypeError, match="not an array of the emulated device"):
        cuda.as_cuda_array(wrap(a, data=(a.device_ctypes_pointer.value + 64, False)))


def test_a_library_that_uses_a_real_gpu_is_offered_no_address(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    assert not hasattr(cuda.device_array(1), "__cuda_array_interface__")


def test_mapped_memory_keeps_its_stream_however_it_is_made():
    stream, host = cuda.stream(), np.zeros(4)
    with cuda.mapped(host, stream=stream) as view:
        made = view, cuda.mapped_array(4, stream=stream), cuda.mapped_array_like(host, stream)
        assert [each.stream for each in made] == [stream] * 3
