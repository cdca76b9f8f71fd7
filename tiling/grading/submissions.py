"""Finding the submissions in a folder or a zip, and the code in each. Nothing here runs it."""

import hashlib
import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from tiling.grading.canvas_and_moodle import Student, Upload, original_name, site_of, upload_of
from tiling.io.files import decode

MAX_BYTES = 200 * 2**20  # of one submission, unpacked
MAX_FILES = 200  # notebooks, scripts and zips in one submission
MAX_ZIP_DEPTH = 3

# Browsers add the second suffix when they save a notebook from a link.
_CODE = re.compile(r"\.(ipynb|py|cu)(\.txt|\.json)?$", re.I)
_C_CODE = re.compile(r"\.cu(\.txt|\.json)?$", re.I)
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "site-packages"}


class _TooLargeError(Exception):
    pass


@dataclass
class Submission:
    """One entry's files, by their paths inside it, and why any others could not be read."""

    name: str
    files: dict[str, bytes] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    student: Student | None = None  # if it comes from a course site; then later uploads are first

    def digest(self, with_c: bool = True) -> str:
        """Without C it is that of release 0.1.0, which read none. The two always differ."""
        names = [name for name in sorted(self.files) if with_c or not _C_CODE.search(name)]
        contents = [(name, hashlib.sha256(self.files[name]).hexdigest()) for name in names]
        return hashlib.sha256(ascii((self.name, contents)).encode() + b"C" * with_c).hexdigest()


class Member(NamedTuple):
    """A file of the class's zip."""

    archive: zipfile.ZipFile
    info: zipfile.ZipInfo


# A file or a folder, or some of a zip's files, by their paths below it. A file's own is empty.
Entry = Path | dict[str, Member]


@dataclass(frozen=True)
class HandIn:
    """Where one student's work lies: its parts, by the names under which they are read."""

    name: str
    parts: dict[str, Entry]
    student: Student | None = None


def find_hand_ins(
    source: Path, leave_out: Collection[Path] = (), by_student: bool = True
) -> list[HandIn]:
    """From a folder or a zip, in order of name. A site's files of one student are joined."""
    entries = _entries_in(source, set(map(_target, leave_out)))
    if len(entries) == 1 and by_student:  # perhaps the download itself, in a folder or zipped again
        with suppress(ValueError):
            inner = _entries_in(next(iter(entries.values())), ())
            if inner and not site_of(entries) and (site_of(inner) or source.is_file()):
                entries = inner
    site, hand_ins = site_of(entries) if by_student else None, []
    uploads: dict[str, list[tuple[Upload, Entry]]] = defaultdict(list)
    for name, entry in entries.items():
        if upload := upload_of(site, name):
            uploads[upload.student.id].append((upload, entry))
        else:
            hand_ins.append(HandIn(name, {name: entry}))
    return sorted([*hand_ins, *map(_joined, uploads.values())], key=lambda each: each.name)


def _joined(uploads: list[tuple[Upload, Entry]]) -> HandIn:
    uploads.sort(key=lambda each: -each[0].number)
    names, latest = {upload.file for upload, _ in uploads}, uploads[0][0].student
    parts: dict[str, Entry] = {}
    seen = set()
    for upload, entry in uploads:
        original = original_name(upload.file) if upload.number else upload.file
        is_latest = original not in seen
        # Without a `part.py`, its `part-1.py` and `part-2.py` may be different work.
        if is_latest or original not in names or not upload.number:
            name = original if is_latest and original.endswith(".py") else upload.file  # to import
            parts[name or "/" * len(parts)] = entry
        seen.add(original)
    return HandIn(f"{latest.name}_{latest.id}".lstrip("_"), parts, latest)


def _entries_in(source: Entry, unwanted: Collection[Path]) -> dict[str, Entry]:
    if isinstance(source, Path) and source.is_dir():
        paths = (each for each in source.iterdir() if not _is_clutter(each.name))
        return {printable(each.name): each for each in paths if _target(each) not in unwanted}
    if isinstance(source, Path):
        try:
            archive = zipfile.ZipFile(source)
        except Exception:  # zipfile has no one error for damage
            raise ValueError(
                f"{source} is neither a folder nor a whole zip. Give one of those, with the "
                "submissions in it."
            ) from None
        source = {str(_path_of(each)): Member(archive, each) for each in archive.infolist()}
    found: dict[str, dict[str, Member]] = defaultdict(dict)
    for path, member in source.items():
        name, _, below = path.lstrip("/").partition("/")
        if name and not _is_clutter(name) and not member.info.is_dir():
            found[name][below] = member
    return dict(found)


def _path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    name = member.filename
    if not member.flag_bits & 0x800:  # Canvas and macOS write UTF-8 without saying so
        name = decode(name.encode("cp437", errors="replace"))
    return PurePosixPath(printable(name.replace("\\", "/")))


def printable(name: str) -> str:
    """A file's name may hold control characters, and bytes that are in no encoding."""
    return re.sub(
        "[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0]).strip("'"), name
    )


def read_submission(source: HandIn | Path) -> Submission:
    """Read a folder, a zip, a notebook or a script. What goes wrong is put in `problems`."""
    if isinstance(source, Path):
        name = printable(source.resolve().name if source.name in ("", "..") else source.name)
        source = HandIn(name, {name: source})
    submission = Submission(source.name, student=source.student)
    reader = _Reader(submission)
    try:
        for name, entry in source.parts.items():
            if not isinstance(entry, Path):
                for path, member in entry.items():
                    reader.add_member(*member, path or name, depth=0)
            elif entry.is_dir():
                reader.add_folder(entry)
            elif _is_wanted(name):
                reader.add_file(entry, name)
    except _TooLargeError as error:
        submission.files.clear()
        submission.problems.append(f"{error} Hand in only the notebooks and scripts.")
    if not submission.files and not submission.problems:
        submission.problems.append(
            "There is no notebook (.ipynb) or script (.py or .cu) here. "
            "Hand in one, or a folder or a zip that holds some."
        )
    return submission


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises an error for a loop of links


def _is_clutter(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _CLUTTER


def _is_wanted(name: str) -> bool:
    return bool(_CODE.search(name)) or name.lower().endswith(".zip")


def _is_left_out(path: PurePosixPath) -> bool:
    """A copy of the kit, handed in with the lessons, is not the student's work."""
    is_kit = "/tiling/course/" in f"/{path}"
    return is_kit or not _is_wanted(path.name) or any(map(_is_clutter, path.parts))


class _Reader:
    """Reads into memory, so that no path in a zip is ever used to write a file."""

    def __init__(self, submission: Submission) -> None:
        self._submission, self._bytes_left, self._files_left = submission, MAX_BYTES, MAX_FILES

    def add_folder(self, folder: Path) -> None:
        def complain(error: OSError) -> None:
            self._complain(printable(Path(error.filename).name), f"{error.strerror}.")

        for parent, folders, names in os.walk(folder, onerror=complain):
            folders[:] = sorted(name for name in folders if not _is_clutter(name))
            if "pyvenv.cfg" in names and Path(parent) != folder:
                folders.clear()
                continue
            for path in sorted(Path(parent, name) for name in names):
                name = printable(path.relative_to(folder).as_posix())
                if _is_left_out(PurePosixPath(name)):
                    continue
                if _target(path).is_relative_to(_target(folder)):
                    self.add_file(path, name)
                else:
                    self._complain(name, "it is a link to a file outside the submission.")

    def add_file(self, path: Path, name: str) -> None:
        try:
            if not path.is_file():
                self._complain(name, "it is a broken link, or no ordinary file.")
                return
            with path.open("rb") as file:
                self._add(file, name, depth=0)
        except OSError as error:
            self._complain(name, f"{error.strerror}.")

    def _add(self, file: IO[bytes], name: str, depth: int) -> None:
        self._files_left -= 1
        if self._files_left < 0:
            raise _TooLargeError(f"It holds more than {MAX_FILES} notebooks, scripts and zips.")
        if _CODE.search(name):
            self._submission.files[name] = self._read(file)
        elif depth >= MAX_ZIP_DEPTH:
            self._complain(name, f"it lies inside {depth} other zips. Zip the files once.")
        else:
            is_on_disk = not isinstance(file, zipfile.ZipExtFile)
            self._add_zip(file if is_on_disk else io.BytesIO(self._read(file)), name, depth + 1)

    def _add_zip(self, file: IO[bytes], name: str, depth: int) -> None:
        try:
            archive = zipfile.ZipFile(file)
        except Exception:  # zipfile has no one error for damage
            self._complain(name, "it is damaged, or is no zip. Zip the files again.")
            return
        for member in archive.infolist():
            path = PurePosixPath(printable(member.filename.replace("\\", "/")))
            self.add_member(archive, member, f"{name}/{path}", depth)

    def add_member(
        self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str, depth: int
    ) -> None:
        if member.is_dir() or _is_left_out(PurePosixPath(name)):
            return
        if member.flag_bits & 1:
            self._complain(name, "it has a password. Zip it again without one.")
        elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile unpacks bzip2 and LZMA without regard to the size that is asked for.
            self._complain(name, "it is not compressed with Deflate. Zip it again.")
        else:
            try:
                with archive.open(member) as inner:
                    self._add(inner, name, depth)
            except _TooLargeError:
                raise
            except Exception:
                self._complain(name, "the zip is damaged. Zip the files again.")

    def _read(self, file: IO[bytes]) -> bytes:
        """Counts the bytes that come out, because a zip can lie about its sizes."""
        pieces = []
        while piece := file.read(2**20):
            self._bytes_left -= len(piece)
            if self._bytes_left < 0:
                raise _TooLargeError(f"It unpacks to more than {MAX_BYTES // 2**20} MB.")
            pieces.append(piece)
        return b"".join(pieces)

    def _complain(self, name: str, reason: str) -> None:
        self._submission.problems.append(f"Cannot read {name}: {reason}")
