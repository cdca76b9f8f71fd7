import numpy as np
import pytest

from tiling.device.backends import choose_backend


@pytest.fixture
def device(backend):
    return choose_backend(backend).cuda


class Tensor:
    """Another library's array in host memory: it offers DLPack and nothing else."""

    def __init__(self, cells):
        self._cells = cells

    def __dlpack__(self, **options):
        return self._cells.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._cells.__dlpack_device__()


class OldTensor(Tensor):
    """From before DLPack 1.0, whose tensors NumPy imports as read-only."""

    def __dlpack__(self, stream=None):
        return self._cells.__dlpack__()


@pytest.fixture(params=[Tensor, OldTensor])
def tensor(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(5)
