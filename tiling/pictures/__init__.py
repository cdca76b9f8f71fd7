"""A function per figure. Each returns a Matplotlib figure, which a notebook shows once."""

from tiling.pictures.timing import plot_timings

__all__ = ["plot_timings"]
