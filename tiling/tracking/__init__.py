"""Follow the copies, launches and waits of host code: what is unordered, and what overlaps."""

from tiling.tracking.obstacles import Obstacle
from tiling.tracking.operations import Span
from tiling.tracking.timelines import Timeline, timeline

__all__ = ["Obstacle", "Span", "Timeline", "timeline"]
