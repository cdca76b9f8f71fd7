"""The class's commonest mistakes."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from tiling.course.grading.gradebook import Row

SHOWN = 10
# These say that there was nothing to mark, and would crowd out what a lecture could mend.
_ABSENCES = ("missing", "not-attempted")


class Tally(NamedTuple):
    exercise: str
    mistake: str
    submissions: int
    percent: int


def count_mistakes(rows: Collection[Row]) -> list[Tally]:
    """The commonest first, and work that was not done last."""
    counts = Counter(item for row in rows for item in set(str(row.get("mistakes", "")).split()))
    tallies = [
        Tally(*item.partition("=")[::2], count, round(100 * count / len(rows)))
        for item, count in sorted(counts.items())
        if not item.endswith("=unreadable")  # which is about a file, and not about an exercise
    ]
    return sorted(tallies, key=lambda tally: (tally.mistake in _ABSENCES, -tally.submissions))


def mistakes_table(tallies: list[Tally]) -> Table:
    table = Table("Exercise", "Mistake", title="Commonest mistakes", box=None, title_justify="left")
    table.add_column("Submissions", justify="right")
    for exercise, mistake, submissions, percent in tallies[:SHOWN]:
        table.add_row(Text(exercise), Text(mistake), f"{submissions} ({percent}%)")
    return table
