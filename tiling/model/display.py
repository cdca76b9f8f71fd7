"""Reports that read well in a terminal and in a notebook. The user's text stays text."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

_WIDTH = 100


@dataclass(frozen=True)
class Table:
    headings: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    alignment: str  # < or > for each column

    def text(self) -> str:
        lines = [self.headings, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        layout = "  ".join(f"{{:{a}{w}}}" for a, w in zip(self.alignment, widths, strict=True))
        return "\n".join(layout.format(*line).rstrip() for line in lines)

    def html(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            sides = ({"<": "left", ">": "right"}[side] for side in self.alignment)
            return "".join(
                f'<{tag} style="text-align:{side};padding:.2em .6em">{_escaped(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )

        body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in self.rows)
        head = f"<tr>{row('th', self.headings)}</tr>"
        return f'<table style="margin:.8em 0"><thead>{head}</thead><tbody>{body}</tbody></table>'


class Displayed:
    """A report made of a headline, then paragraphs and tables."""

    def _parts(self) -> list[str | Table]:
        raise NotImplementedError

    def _shown(self) -> list[str | Table]:
        return [part for part in self._parts() if (part.rows if isinstance(part, Table) else part)]

    def __repr__(self) -> str:
        return "\n\n".join(
            part.text() if isinstance(part, Table) else textwrap.fill(part, _WIDTH)
            for part in self._shown()
        )

    def _repr_html_(self) -> str:
        headline, *rest = self._shown()
        return f"<p><b>{_escaped(str(headline))}</b></p>" + "".join(
            part.html() if isinstance(part, Table) else f"<p>{_escaped(part)}</p>" for part in rest
        )


def shortened(source: str, width: int = 56) -> str:
    code = source.partition("  #")[0]
    return code if len(code) <= width else code[: width - 3] + "..."


def _escaped(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")  # a notebook would see mathematics
