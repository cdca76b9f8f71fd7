"""Bind a kernel (`binding`), verify it (`verification`), and time it (`trials`, `timing`)."""

from typing import TYPE_CHECKING

from tiling.imports import lazy_names

if TYPE_CHECKING:
    from tiling.harness.benchmark import bench as bench
    from tiling.harness.sweeps import sweep as sweep
    from tiling.harness.verification import verify as verify
    from tiling.results.conclusions import crossovers as crossovers
    from tiling.results.conclusions import winners as winners
    from tiling.results.csv_files import read_results as read_results
    from tiling.results.csv_files import read_sweep as read_sweep

# Reading a file of results needs no compiler.
__getattr__, __dir__, __all__ = lazy_names(__name__)
