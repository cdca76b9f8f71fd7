"""What is installed, and how to add NVIDIA's toolchain."""

import sys
from importlib import metadata

INSTALL_TOOLCHAIN = (
    'For NVIDIA\'s toolchain, run `pip install ".[cu12]"` in your clone of the kit, or '
    '`pip install "cuda-tiling[cu12] @ git+URL"` with the URL of its repository '
    "(cu13 for CUDA 13)."
)


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def toolchain_remedy() -> str:
    """The likeliest cure when NVIDIA's compiler is missing or fails."""
    import numpy as np

    if sys.platform == "darwin":
        return "NVIDIA's toolchain (the cu12 or cu13 extra) exists only for Linux and Windows."
    if installed_version("numba-cuda") and not hasattr(np, "row_stack"):
        return 'numba-cuda cannot compile with NumPy 2.5 or later: run `pip install "numpy<2.5"`.'
    return INSTALL_TOOLCHAIN
