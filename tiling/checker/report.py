"""The outcome of a check, as text and as HTML."""

from dataclasses import dataclass, field
from html import escape
from typing import Any

from rich.text import Text

from tiling.checker.coverage import Coverage
from tiling.checker.findings import Finding
from tiling.limits import LaunchShape
from tiling.wording import counted

_COLOURS = {"fault": "#d55e00", "warning": "#e69f00", "clean": "#009e73"}


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """`args` and `results` are copies of the arguments from before and after the launch.

    `shape` is None if a GPU would refuse the grid or the block.
    """

    kernel: Any
    shape: LaunchShape | None
    args: tuple[Any, ...]
    out: str | None
    findings: list[Finding]
    coverage: dict[str, Coverage] = field(default_factory=dict)
    results: tuple[Any, ...] | None = None
    compared: bool = False  # with expected values

    @property
    def ran(self) -> bool:
        return self.results is not None

    @property
    def faults(self) -> list[Finding]:
        """Causes come before their consequences."""
        return [finding for finding in self.findings if finding.is_fault]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.is_fault]

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        """So that `assert tiling.check(...)` can fail."""
        return self.ok

    def raise_if_faulty(self) -> None:
        __tracebackhide__ = True  # for pytest
        if not self.ok:
            raise AssertionError(str(self))

    @property
    def summary(self) -> str:
        found = counted(len(self.faults), "fault") if self.faults else "no faults"
        if self.warnings:
            found += f", {counted(len(self.warnings), 'warning')}"
        name = self.kernel.py_func.__name__
        if not self.ran or self.shape is None:
            return f"{name}: {found}. It was not run."
        launch = (
            f"{name}[{self.shape.spell(self.shape.grid)}, {self.shape.spell(self.shape.block)}]"
        )
        if self.ok and self.compared:
            return f"{launch}: {found}. `{self.out}` holds the expected values."
        return f"{launch}: {found}." + " Values were not compared." * self.ok

    def __str__(self) -> str:
        parts = (
            f"{label(finding)} {finding.message}" for finding in (*self.faults, *self.warnings)
        )
        return "\n\n".join([self.summary, *parts])

    __repr__ = __str__

    def __rich__(self) -> Text:
        summary = Text(self.summary, "bold green" if self.ok else "bold red")
        return Text("\n\n").join([summary, *map(styled, (*self.faults, *self.warnings))])

    def _repr_html_(self) -> str:
        summary = _box("clean" if self.ok else "fault", f"<b>{_prose(self.summary)}</b>")
        return summary + "".join(map(_finding_html, (*self.faults, *self.warnings)))


def label(finding: Finding) -> str:
    return f"[{finding.kind}]" if finding.is_fault else f"[warning: {finding.kind}]"


def styled(finding: Finding) -> Text:
    heading, _, rest = finding.message.partition("\n")
    colour = "bold red" if finding.is_fault else "bold yellow"
    return Text.assemble((label(finding), colour), " ", (heading, "bold"), "\n", rest)


def _finding_html(finding: Finding) -> str:
    rows = "\n".join(finding.table)
    return _box(
        "fault" if finding.is_fault else "warning",
        f"<b>{_prose(finding.heading)}</b> <code>{escape(label(finding))}</code>"
        + f'<pre style="margin:4px 0;white-space:pre;overflow-x:auto">{escape(rows)}</pre>'
        * bool(rows)
        + f"<div>{_prose(finding.explanation)}</div><div><i>{_prose(finding.advice)}</i></div>",
    )


def _box(severity: str, content: str) -> str:
    style = f"border-left:4px solid {_COLOURS[severity]};padding:2px 10px;margin:8px 0"
    # The classes keep MathJax from reading a learner's $ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{content}</div>'


def _prose(text: str) -> str:
    """Escaped, with what stands between backticks as code."""
    parts = escape(text).split("`")
    return "".join(f"<code>{part}</code>" if n % 2 else part for n, part in enumerate(parts))
