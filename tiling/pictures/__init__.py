"""A function per view. Each `plot_` one returns a Matplotlib figure, shown once in a notebook."""

from typing import TYPE_CHECKING

from tiling.imports import lazy_names

if TYPE_CHECKING:
    from tiling.pictures.exploring import explorer as explorer
    from tiling.pictures.grid_diagram import plot_grid as plot_grid
    from tiling.pictures.ladder import plot_ladder as plot_ladder
    from tiling.pictures.occupancy_curves import plot_occupancy as plot_occupancy
    from tiling.pictures.one_thread import plot_thread as plot_thread
    from tiling.pictures.one_warp import plot_warp as plot_warp
    from tiling.pictures.owners_map import plot_owners as plot_owners
    from tiling.pictures.prefetch_workers import plot_workers as plot_workers
    from tiling.pictures.roofline import plot_roofline as plot_roofline
    from tiling.pictures.sweep_map import plot_sweep as plot_sweep
    from tiling.pictures.timeline_chart import plot_timeline as plot_timeline
    from tiling.pictures.timings import plot_timings as plot_timings
    from tiling.pictures.verdict_map import plot_verdict as plot_verdict
    from tiling.pictures.widgets import sliders as sliders

# Each is imported on first use: a table of times needs no emulator, and a plan no pandas.
__getattr__, __dir__, __all__ = lazy_names(__name__)
