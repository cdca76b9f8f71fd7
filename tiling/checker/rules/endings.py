"""Threads that never end (`timeout`), and threads that end in an exception."""

from collections.abc import Iterator

from tiling.checker import layout as t
from tiling.checker.findings import Finding
from tiling.checker.record import Record
from tiling.wording import times


def find(record: Record) -> Iterator[Finding]:
    if not record.finished:
        # Of the loops that were still going round, the inner ones do end.
        turning = [each for each in record.incidents(t.OVERRUN) if each.address == record.stalls]
        outermost = min(turning, key=lambda each: record.site_of(each.stamp).size)
        yield Finding(
            "timeout",
            f"Loop that does not end in {record.kernel_name}",
            f"In {record.max_steps:,} steps no thread finished or touched a new cell, so the check "
            "stopped here.",
            "Make sure that the loop changes what its condition tests. If it is only long, check a "
            "smaller launch or raise max_steps.",
            (record.witness(outermost.stamp, "is still in this loop"),),
        )
    for incident in record.incidents(t.RAISE):
        exception, _ = record.site_of(incident.stamp).detail
        yield Finding(
            "exception",
            f"{exception.__name__} in {record.kernel_name}",
            "On a GPU the thread ends here without a word, unless the kernel has debug=True "
            f"({times(incident.count)}).",
            "Mend what it complains of, or use `if` and `return` if the thread is meant to stop.",
            (record.witness(incident.stamp, "raises"),),
            count=incident.count,
            is_fault=False,
        )
