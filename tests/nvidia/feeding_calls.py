"""Run by test_feeding_path.py with the stand-in driver loaded. Prints what each scenario did."""

import ctypes
import json
from dataclasses import replace
from unittest import mock

import numpy as np
from host_calls import observe, scale
from numba import cuda

import tiling
from tiling.device import backends
from tiling.device.backends import choose_backend
from tiling.device.foreign_arrays import borrow
from tiling.feeding import BufferPool, matmul_in_panels, send_floats, send_packed

IMAGES, CROPS = np.zeros((2, 5, 7, 3), np.uint8), [[0, 1, 1], [1, 0, 0]]


class InterfaceTensor:
    """As CuPy's and PyTorch's arrays do, it offers the CUDA Array Interface."""

    def __init__(self, cells):
        self.cells = cells  # the stand-in's device memory is host memory
        self.__cuda_array_interface__ = {**cells.__array_interface__, "version": 3}


class DLPackTensor:
    """NumPy's export, relabelled as being on a GPU."""

    def __init__(self, cells):
        self.cells = cells

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        capsule = self.cells.__dlpack__()
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(address + ctypes.sizeof(ctypes.c_void_p)).value = 2
        return capsule


def pipeline():
    batches = [np.arange(n * 3.0).reshape(n, 3) + n for n in (4, 4, 0, 2, 1)]
    # The stand-in runs no kernel, but it does copy.
    results = list(tiling.pipeline(lambda x, y, stream: y.copy_to_device(x, stream), batches))
    return [np.array_equal(*pair) for pair in zip(batches, results, strict=True)]


def panels():
    return matmul_in_panels(np.ones((9, 7), np.float32), np.ones((7, 5), np.float32), 4).shape


def spreader():
    x, y = cuda.device_array(6), cuda.device_array(6)
    pieces = (
        lambda s, cells=cells: tiling.launch(scale, 2, 3, cells, 2.0, stream=s) for cells in (x, y)
    )
    tiling.StreamSpreader().run(*pieces, stream=cuda.stream())


def pool():
    buffers, stream = BufferPool(), cuda.stream()
    buffers.give_back(buffers.take(6, stream=stream), also_used_on=[cuda.stream()])
    buffers.take(6, stream=stream)


def packed():
    return send_packed(IMAGES, CROPS, 4, stream=cuda.stream()).shape


def floats():
    return send_floats(IMAGES, CROPS, 4, stream=cuda.stream()).shape


def use_in_place(tensor):
    a, b, c = (np.ones(shape, np.float32) for shape in ((5, 7), (3, 7), (5, 3)))
    tiling.matmul(tensor(a), tensor(b.T), out=tensor(c))
    tiling.launch(scale, 2, 3, tensor(np.ones(6)), 2.0)
    view = borrow("b", tensor(b.T), choose_backend())
    try:
        tiling.matmul(tensor(a), tensor(b.T), out=tensor(a[:, :3]))
    except ValueError:
        return view.__cuda_array_interface__["data"][0] - b.ctypes.data, view.strides
    return None


def interface():
    return use_in_place(InterfaceTensor)


def dlpack():
    return use_in_place(DLPackTensor)


def handing_back():
    product = tiling.matmul(*(InterfaceTensor(np.ones(s, np.float32)) for s in ((5, 7), (7, 3))))
    return product.__cuda_array_interface__["shape"]


if __name__ == "__main__":
    working = replace(backends.probe_gpu(), problem="")
    scenarios = (pipeline, panels, spreader, pool, packed, floats, interface, dlpack, handing_back)
    with mock.patch("tiling.device.backends.probe_gpu", return_value=working):
        print(json.dumps({scenario.__name__: observe(scenario) for scenario in scenarios}))
