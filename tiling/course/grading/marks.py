"""What a submission has earned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mark:
    """For one exercise."""

    score: float
    max_score: float
    mistakes: tuple[str, ...]
    feedback: str


@dataclass(frozen=True)
class Grade:
    submission: str
    fingerprint: str
    marks: dict[str, Mark]
    problems: tuple[str, ...]  # files and lines that could not be read

    @property
    def score(self) -> float:
        return sum(mark.score for mark in self.marks.values())

    @property
    def max_score(self) -> float:
        return sum(mark.max_score for mark in self.marks.values())
