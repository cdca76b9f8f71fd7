"""Canvas and Moodle: whose files are which in a bulk download, as far as their names tell.

The names follow Canvas's lib/content_zipper.rb and Attachment.make_unique_filename, and Moodle's
mod/assign/classes/downloader.php.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

COLUMNS = ("name", "student_id", "late")

# The group of those who are in no group has no number.
_MOODLE = re.compile(r"(?P<name>.*?)(_(?P<id>\d+))?_assignsubmission_[a-z]+_?(?P<file>.*)", re.S)
_CANVAS_FILE = r"_((?P<number>[1-9]\d*)_(?P<file>.+)|(text|link)\.html)"
_CANVAS_ANONYMOUS = re.compile(rf"(?P<late>LATE_)?(?P<id>anon_[^\W_]+){_CANVAS_FILE}", re.S)
_CANVAS_AFTER_NAME = re.compile(rf"(?P<late>_LATE|_late)?_(?P<id>[1-9]\d*){_CANVAS_FILE}", re.S)
# Canvas keeps the vowel signs of Thai and Hindi, which \w does not match. A backslash escapes a
# byte that this machine could not decode.
_CANVAS_NAME = re.compile(r"([\w\\-]|[^\x00-\x7f])*")
_NEVER_IN_A_CANVAS_NAME = re.compile(r"_\d+_|LATE_")
_COPY_SUFFIX = re.compile(
    r"(-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|-\d+| ?\(\d+\))(?=(\.[A-Za-z]\w*)+$)"
)


class Student(NamedTuple):
    site: str
    name: str
    id: str  # a group has its members' between spaces; empty if it is not known
    is_late: bool | None  # Moodle's download does not say
    doubt: str = ""  # what a teacher should know about the ID

    @property
    def columns(self) -> dict[str, str]:
        late = {True: "yes", False: "no", None: ""}[self.is_late]
        return dict(zip(COLUMNS, (self.name, self.id, late), strict=True))


class Upload(NamedTuple):
    """One way to read a name in a download."""

    student: Student
    submission: str  # the name of its row
    number: int  # Canvas's for the file; later ones are higher
    file: str  # without the site's prefix

    def of_nobody(self, doubt: str) -> "Upload":
        student = self.student._replace(name=self.submission, id="", doubt=doubt)
        return self._replace(student=student)


def site_of(names: Collection[str]) -> str | None:
    """The site that made most of these names. The rest may be a teacher's own files."""
    for site in ("moodle", "canvas"):
        if sum(bool(readings(site, name)) for name in names) > len(names) / 2:
            return site
    return None


def readings(site: str, name: str) -> list[Upload]:
    """Canvas's `team_1_104_9005_lab.py` is user 104's `lab.py`, or user 1's `9005_lab.py`."""
    if site == "moodle":
        found = _MOODLE.fullmatch(name)
        return [_upload(site, found["name"], found)] if found else []
    anonymous = []
    if found := _CANVAS_ANONYMOUS.fullmatch(name):
        anonymous = [_upload(site, "", found)]
        if not found["id"].removeprefix("anon_").isdigit():  # or else the student may be "Anon"
            return anonymous
    named = [
        _upload(site, name[:end], found)
        for end in range(len(name))
        if (found := _CANVAS_AFTER_NAME.fullmatch(name, end))
        and _CANVAS_NAME.fullmatch(name, 0, end)
        and (found["late"] or not name.endswith(("_LATE", "_late"), 0, end))
    ]
    possible = [each for each in named if not _NEVER_IN_A_CANVAS_NAME.search(each.student.name)]
    return (possible + anonymous) or named[:1]


def _upload(site: str, name: str, found: re.Match[str]) -> Upload:
    parts = found.groupdict("")
    student = Student(site, name, parts["id"], bool(parts["late"]) if "late" in parts else None)
    submission = f"{name}_{student.id}".strip("_")
    return Upload(student, submission, int(parts.get("number") or 0), parts["file"])


def uploads_in(
    names: Collection[str], site: str | None = None, tests: Sequence[Callable[[Upload], bool]] = ()
) -> dict[str, Upload]:
    """Of the names that a site made. `tests` choose between readings, where the names cannot."""
    if not (site := site or site_of(names)):
        return {}
    found = {name: each for name in names if (each := readings(site, name))}

    def narrow(test: Callable[[Upload], bool]) -> None:
        for name, each in found.items():
            found[name] = list(filter(test, each)) or each

    # No two files have one number. So if two students' names end in `_14_scan.ipynb`, 14 is none.
    everyones = Counter(upload.number for each in found.values() for upload in each[1:])
    own = Counter((upload.submission, upload.number) for each in found.values() for upload in each)
    narrow(lambda upload: not upload.number or everyones[upload.number] < 2)
    narrow(lambda upload: not upload.number or own[upload.submission, upload.number] < 2)
    for test in tests:
        narrow(test)
    certain = {each[0].submission for each in found.values() if len(each) == 1}
    narrow(lambda upload: upload.submission in certain)
    return {name: _settled(name, each) for name, each in found.items()}


def _settled(name: str, uploads: list[Upload]) -> Upload:
    if len(uploads) == 1:
        return uploads[0]
    ids = " or ".join(each.student.id for each in uploads)
    return uploads[0].of_nobody(f"the ID in {name} may be {ids}")


def earlier_names(file: str) -> Iterator[str]:
    """The names that it may have had, the shortest last.

    Canvas adds a number or a UUID to a name that was uploaded before, and a browser adds ` (1)`.
    """
    while found := _COPY_SUFFIX.search(file):
        file = file[: found.start()] + file[found.end() :]
        yield file
