"""Lines of the learner's code."""

import linecache
import os
from dataclasses import dataclass
from pathlib import Path

_OUR_FOLDER = str(Path(__file__).parent) + os.sep


@dataclass(frozen=True)
class Place:
    """A line of the learner's code."""

    file: str
    line: int
    function: str

    @property
    def source(self) -> str:
        """The line's text, or nothing where Python kept no source."""
        return linecache.getline(self.file, self.line).strip()

    def quote(self) -> str:
        """The line as a traceback shows it, so that editors and notebooks link to it."""
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{heading}\n    {self.source}" if self.source else heading


def is_in_the_kit(file: str) -> bool:
    return file.startswith(_OUR_FOLDER)
