"""A rule's account of a mistake, before it becomes a finding."""

from typing import Any, NamedTuple

from tiling.checker.report import Finding


class Hint(NamedTuple):
    pattern: str
    explanation: str
    advice: str
    launch_advice: str = ""
    grid: Any = None

    def finding(self, kind: str, title: str, *where: Any, **fields: Any) -> Finding:
        """`where` are the witnesses, the array and the count."""
        fields |= self._asdict() | {"pattern": self.pattern or None}
        fields |= zip(("witnesses", "array", "count"), where, strict=True)
        return Finding(kind, title, **fields)

    def after(self, facts: str) -> "Hint":
        return self._replace(explanation=f"{facts} {self.explanation}".strip())
