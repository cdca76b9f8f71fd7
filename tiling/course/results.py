"""The mark for one answer, as text and in a notebook."""

from dataclasses import astuple, dataclass, field
from html import escape
from typing import Any


@dataclass(frozen=True)
class Credit:
    """Points for right values, for freedom from faults, and for keeping to a budget."""

    values: float = 0
    faults: float = 0
    budget: float = 0

    @property
    def total(self) -> float:
        return sum(astuple(self))


@dataclass(frozen=True, repr=False)
class Result:
    """`mistakes` are stable labels, causes first, such as "race:missing-barrier"."""

    name: str
    earned: Credit
    possible: Credit
    mistakes: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    details: tuple[str, ...] = ()  # the checker's messages
    case: int = 0  # the one that the remarks are about
    views: tuple[Any, ...] = field(default=(), compare=False)

    @property
    def score(self) -> float:
        return self.earned.total

    @property
    def max_score(self) -> float:
        return self.possible.total

    @property
    def passed(self) -> bool:
        return not self.mistakes

    def __bool__(self) -> bool:
        """So that `assert exercise.check(answer)` can fail."""
        return self.passed

    @property
    def summary(self) -> str:
        parts = (
            f"{label} {earned:g}/{possible:g}"
            for label, earned, possible in zip(
                ("values", "no faults", "budget"),
                astuple(self.earned),
                astuple(self.possible),
                strict=True,
            )
            if possible
        )
        verdict = "solved" if self.passed else "not solved yet"
        points = f"{self.score:g} of {self.max_score:g} points"
        return f"{self.name}: {verdict}, {points} ({', '.join(parts)})"

    @property
    def feedback(self) -> str:
        return "\n\n".join(["\n".join([self.summary, *self.remarks]), *self.details])

    def __repr__(self) -> str:
        return self.feedback

    def _ipython_display_(self) -> None:
        from IPython.display import display

        has_report = any(hasattr(view, "faults") for view in self.views)
        text = [*self.remarks, *(() if has_report else self.details)]
        colour = "#009e73" if self.passed else "#e69f00"
        html = (
            '<div class="tex2jax_ignore mathjax_ignore" '
            f'style="border:2px solid {colour};border-radius:4px;padding:6px 10px">'
            f"<b>{escape(self.summary)}</b>"
            + "".join(f'<div style="white-space:pre-wrap">{escape(line)}</div>' for line in text)
            + "</div>"
        )
        display({"text/html": html, "text/plain": "\n".join([self.summary, *text])}, raw=True)
        display(*self.views)
