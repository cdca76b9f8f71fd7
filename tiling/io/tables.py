"""CSV files: writing them safely, and reading them as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
NEEDS_APOSTROPHE = ("=", "+", "-", "@", "'")
SEPARATORS = ",;\t|"
BLANKS = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "none", "null"}
_NUMBER = re.compile(r"\+?(?P<digits>[\d.,]*\d[.,]?)(?P<exponent>e[+-]?\d+)?(?P<percent>%)?", re.I)
_GROUPING_SPACE = re.compile("[\\s'\N{RIGHT SINGLE QUOTATION MARK}]")


class NoHeaderError(ValueError):
    """No line names all the columns that are required."""


def csv_lines(rows: Iterable[Iterable[str | float]], quotes_text: bool = False) -> bytes:
    """With `quotes_text`, a spreadsheet that splits at semicolons finds no formula in `a;=1`."""
    text = io.StringIO()
    quoting: Any = csv.QUOTE_NONNUMERIC if quotes_text else csv.QUOTE_MINIMAL
    csv.writer(text, lineterminator="\n", quoting=quoting).writerows(
        [
            f"'{c}" if isinstance(c, str) and c.lstrip().startswith(NEEDS_APOSTROPHE) else c
            for c in row
        ]
        for row in rows
    )
    return text.getvalue().encode(errors="replace")


def exact_csv(rows: Iterable[Iterable[str]], separator: str) -> bytes:
    """For cells that go back to the program that wrote them, which would import an apostrophe."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode(errors="replace")


def splittings(text: str) -> Iterator[tuple[str, list[list[str]]]]:
    """Each separator, and the rows that it gives. Cells are as written; empty rows are dropped."""
    for separator in SEPARATORS:
        rows = csv.reader(io.StringIO(text.replace("\0", ""), newline=""), delimiter=separator)
        yield separator, [row for row in rows if any(map(str.strip, row))]


def tidy(text: str) -> str:
    """Cells that look the same become the same, whatever spaces and invisible marks they hold."""
    visible = (letter for letter in text if unicodedata.category(letter) != "Cf")
    return " ".join(unicodedata.normalize("NFC", "".join(visible)).split())


def records(
    text: str, required: Collection[str], ours: Collection[str] | None = None
) -> dict[int, dict[str, str]]:
    """The rows under the header that has the `required` columns, by line number.

    Give `ours` for a file that will be written again. Any other column is then the user's: it keeps
    its heading as written, or gets one if it has cells and no heading.
    """
    lines = list(io.StringIO(text.replace("\0", ""), newline=None))
    start, separator, headings = _find_header(lines, required)
    keys = header = column_names(headings)
    if ours is not None:
        keys = [
            name if name in ours else heading.strip().removeprefix("'") or f"column_{number}"
            for number, (name, heading) in enumerate(zip(header, headings, strict=True), 1)
        ]
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    width = max(column for column, name in enumerate(header, 1) if name)
    found = {}
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or column_names(cells) == header:  # joining two files repeats the header
            continue
        line = start + reader.line_num
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes round any cell that holds {separator!r}."
            )
        columns = zip(keys, header, cells, strict=False)
        found[line] = {key: cell for key, name, cell in columns if name or (key and cell)}
    return found


def column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]


def _find_header(lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    missing = list(required)
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            headings = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            header = column_names(headings)
            missing = min(missing, [name for name in required if name not in header], key=len)
            if not missing:
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise ValueError(f"two columns are named {twice[0]}. Remove or rename one.")
                return number, separator, headings
    raise NoHeaderError(f"found no column named {', '.join(missing)}.")


def _decimal_mark(digits: str) -> str | None:
    """The decimal mark that these digits prove. 1,234 and 1234 prove none."""
    marks = re.findall("[.,]", digits)
    if not marks or re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        return None
    if marks.count(marks[-1]) > 1:
        return "." if marks[-1] == "," else ","
    return marks[-1]


class NumberReader:
    """Reads a file's numbers. Where one could be read two ways, the others decide."""

    def __init__(self, cells: Iterable[str]) -> None:
        numbers = (_NUMBER.fullmatch(_GROUPING_SPACE.sub("", cell)) for cell in cells)
        marks = {_decimal_mark(number["digits"]) for number in numbers if number} - {None}
        self._mark = marks.pop() if len(marks) == 1 else None

    def read(self, cell: str) -> float | None:
        """A cell's value, or None if it is blank."""
        if cell.lower() in BLANKS:
            return None
        number = _NUMBER.fullmatch(_GROUPING_SPACE.sub("", cell))
        if not number:
            raise ValueError("is not a number of 0 or more. Correct it or empty the cell.")
        digits = number["digits"]
        mark = "." if digits.isdigit() else _decimal_mark(digits) or self._mark
        if number["exponent"]:  # 1.234e+08 has no thousands
            mark = "," if "," in digits else "."
        if mark is None:
            raise ValueError(
                "has a mark that may separate decimals or thousands. "
                "Write it with four decimals, or with no mark."
            )
        whole, _, fraction = digits.partition(mark)
        if not re.fullmatch(r"\d*|\d{1,3}([.,]\d{2,3})*[.,]\d{3}", whole) or re.search(
            r"\D", fraction
        ):
            raise ValueError("has misplaced separators. Correct it or empty the cell.")
        value = float(f"{re.sub('[.,]', '', whole)}.{fraction}{number['exponent'] or ''}")
        return value / 100 if number["percent"] else value
