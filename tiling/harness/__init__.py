"""Verify, time and compare ways to multiply matrices, and keep the results in files."""

from tiling.harness.benchmark import bench
from tiling.harness.overtaking import crossovers
from tiling.harness.reading import read_results

__all__ = ["bench", "crossovers", "read_results"]
