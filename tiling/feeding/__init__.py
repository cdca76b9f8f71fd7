"""Keeping the GPU busy: streams, pipelines and prefetching, on either back end."""

from typing import TYPE_CHECKING

from tiling.imports import lazy_names

if TYPE_CHECKING:
    from tiling.feeding.images import compare_sending as compare_sending
    from tiling.feeding.images import send_floats as send_floats
    from tiling.feeding.images import send_packed as send_packed
    from tiling.feeding.pipelines import matmul_in_panels as matmul_in_panels
    from tiling.feeding.pipelines import pipeline as pipeline
    from tiling.feeding.prefetching import prefetch as prefetch
    from tiling.feeding.streams import BufferPool as BufferPool
    from tiling.feeding.streams import StreamSpreader as StreamSpreader

# Each is imported on first use: `prefetch` needs neither a device nor NumPy.
__getattr__, __dir__, __all__ = lazy_names(__name__)
