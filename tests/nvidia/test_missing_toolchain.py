import pytest

from tiling import KERNELS
from tiling.errors import BackendError
from tiling.nvidia import toolchain


def test_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(toolchain, "installed_version", lambda name: None)
    monkeypatch.setattr("tiling.device.backends.installed_version", lambda name: None)
    with pytest.raises(BackendError, match="cu12"):
        toolchain.compile_kernel(KERNELS["naive"].configure((1, 1), "float32").kernel, [])
