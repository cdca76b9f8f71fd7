"""Keeping the GPU busy: streams, pipelines and prefetching, on either back end."""

from typing import TYPE_CHECKING

from tiling.lazy import lazy_names

if TYPE_CHECKING:
    from tiling.feeding.images import compare_sending, send_floats, send_packed
    from tiling.feeding.panels import matmul_in_panels
    from tiling.feeding.pipelining import pipeline
    from tiling.feeding.pool import BufferPool
    from tiling.feeding.prefetching import prefetch
    from tiling.feeding.spreading import StreamSpreader

# Each is imported on first use: `prefetch` needs neither a device nor NumPy.
_HOMES = {
    "BufferPool": "pool",
    "StreamSpreader": "spreading",
    "compare_sending": "images",
    "matmul_in_panels": "panels",
    "pipeline": "pipelining",
    "prefetch": "prefetching",
    "send_floats": "images",
    "send_packed": "images",
}

__all__ = [
    "BufferPool",
    "StreamSpreader",
    "compare_sending",
    "matmul_in_panels",
    "pipeline",
    "prefetch",
    "send_floats",
    "send_packed",
]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
