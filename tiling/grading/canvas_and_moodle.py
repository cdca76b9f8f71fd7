"""Canvas and Moodle: whose files are which in a bulk download, and what each gradebook imports.

The names follow Canvas's lib/content_zipper.rb and Moodle's mod/assign/classes/downloader.php.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

_PATTERNS = {
    "moodle": re.compile(r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)", re.S),
    "canvas": re.compile(
        r"(?P<name>(?:[^\W\d][\w-]*?)??)(?P<late>_?(?:LATE|(?<=_)late))?(?:^|_)(?P<id>\d+|anon_[^\W_]+)_"
        r"(?:(?P<upload>\d+)_(?P<file>.+)|(?:text|link)\.html)",
        re.S,
    ),
}
_COPY_NUMBER = re.compile(r"(?: ?\(\d+\)|-\d{1,2})+(?=(\.[A-Za-z]\w*)*(/|$))")


class Student(NamedTuple):
    site: str
    name: str
    id: str
    is_late: bool | None  # Moodle's download does not say

    @property
    def columns(self) -> dict[str, str]:
        late = {True: "yes", False: "no", None: ""}[self.is_late]
        return dict(zip(COLUMNS, (self.name, self.id, late), strict=True))


COLUMNS = ("name", "student_id", "late")


class Upload(NamedTuple):
    student: Student
    number: int  # later ones have higher numbers
    file: str  # as the student named it


def site_of(names: Collection[str]) -> str | None:
    """The site that made most of these names. The rest may be a teacher's own files."""
    for site, pattern in _PATTERNS.items():
        if sum(bool(pattern.fullmatch(name)) for name in names) > len(names) / 2:
            return site
    return None


def upload_of(site: str | None, name: str) -> Upload | None:
    if not site or not (found := _PATTERNS[site].fullmatch(name)):
        return None
    parts = found.groupdict()
    is_late = bool(parts["late"]) if "late" in parts else None
    student = Student(site, parts["name"], parts["id"], is_late)
    return Upload(student, int(parts.get("upload") or 0), parts["file"] or "")


def original_name(path: str) -> str:
    """Canvas calls a second `Lab.ipynb` `Lab-1.ipynb`, and a browser calls it `Lab (1).ipynb`."""
    first, slash, rest = path.partition("/")
    return _COPY_NUMBER.sub("", first) + slash + rest


def import_table(
    site: str, title: str, max_score: float, rows: Collection[Mapping[str, Any]]
) -> Iterator[list[Any]]:
    """The header, and then a row for each student."""
    if site == "canvas":
        yield ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", title]
        yield ["    Points Possible", "", "", "", "", max_score]
    else:
        yield ["Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)"]
    for row in (each for each in rows if str(each.get("student_id")).isdigit()):
        name, number, score = row["name"], row["student_id"], row["score"]
        is_excused = str(score).lower() in ("ex", "excused")
        if site == "canvas":
            yield [name, number, "", "", "", "EX" if is_excused else score]
        else:
            yield [f"Participant {number}", name, "" if is_excused else score, max_score, ""]
