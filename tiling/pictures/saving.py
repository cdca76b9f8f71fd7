"""Where a figure can be saved, checked before the work that it will show."""

import os
from pathlib import Path

from tiling.harness.writing import writable_path

FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def picture_path(given: str | os.PathLike[str]) -> Path:
    path = writable_path(given)
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"Cannot draw into {path}. End its name with one of {', '.join(FORMATS)}.")
    return path
