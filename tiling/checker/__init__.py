"""What is wrong with a kernel?

`shadow` watches a launch and tallies incidents, which `checked_run` reads. Each module in `rules`
turns one kind of incident into findings, in the learner's own names. `blame` adds the lines behind
an index, and `repairs` looks for a change to them that works.
"""

from tiling.checker.api import check
from tiling.checker.report import Finding, Report, Witness

__all__ = ["Finding", "Report", "Witness", "check"]
