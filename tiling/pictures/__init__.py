"""A function per view. Each `plot_` one returns a Matplotlib figure, shown once in a notebook."""

from typing import TYPE_CHECKING

from tiling.lazy import lazy_names

if TYPE_CHECKING:
    from tiling.pictures.exploring import explorer
    from tiling.pictures.heat_map import plot_sweep
    from tiling.pictures.ladder import plot_ladder
    from tiling.pictures.lanes import plot_warp
    from tiling.pictures.one_thread import plot_thread
    from tiling.pictures.owners import plot_owners
    from tiling.pictures.residents import plot_occupancy
    from tiling.pictures.roofline import plot_roofline
    from tiling.pictures.spans import plot_timeline
    from tiling.pictures.timing import plot_timings
    from tiling.pictures.widgets import sliders
    from tiling.pictures.workers import plot_workers

# Each is imported on first use: a table of times needs no emulator, and a plan no pandas.
_HOMES = {
    "explorer": "exploring",
    "plot_ladder": "ladder",
    "plot_occupancy": "residents",
    "plot_roofline": "roofline",
    "plot_sweep": "heat_map",
    "plot_warp": "lanes",
    "plot_owners": "owners",
    "plot_thread": "one_thread",
    "plot_timeline": "spans",
    "plot_timings": "timing",
    "plot_workers": "workers",
    "sliders": "widgets",
}

__all__ = [
    "explorer",
    "plot_ladder",
    "plot_occupancy",
    "plot_owners",
    "plot_roofline",
    "plot_sweep",
    "plot_thread",
    "plot_timeline",
    "plot_timings",
    "plot_warp",
    "plot_workers",
    "sliders",
]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
