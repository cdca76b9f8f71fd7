"""`from tiling import cuda`: `numba.cuda` on a working GPU, and the emulated device elsewhere."""

import sys

from tiling.device.backends import choose_backend

sys.modules[__name__] = choose_backend().cuda
