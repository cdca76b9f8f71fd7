"""Verify, time and compare ways to multiply matrices, and keep the results in files."""

from tiling.harness.benchmark import bench
from tiling.harness.overtaking import crossovers
from tiling.harness.reading import read_results
from tiling.harness.sweeping.files import read_sweep
from tiling.harness.sweeping.ranking import winners
from tiling.harness.sweeping.running import sweep

__all__ = ["bench", "crossovers", "read_results", "read_sweep", "sweep", "winners"]
