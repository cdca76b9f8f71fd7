"""What can be known about a kernel's speed on a GPU without having one."""

from tiling.imports import lazy_names

__getattr__ = lazy_names(__name__)[0]
