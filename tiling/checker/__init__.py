"""What is wrong with a kernel?

`shadow` watches a launch and tallies incidents in a `Record`. Each module in `rules` turns one kind
of incident into findings, in the learner's own names.
"""

from tiling.checker.checking import check
from tiling.checker.findings import Finding, Witness
from tiling.checker.report import Report

__all__ = ["Finding", "Report", "Witness", "check"]
