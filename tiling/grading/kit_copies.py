"""Telling the kit's own source, in a clone that was handed in, from what the student added.

kit_files.txt lists the source files of each release, folder by folder. It needs an addition only
when a file leaves the package, or a benchmark or a test's helper is new.
"""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_TEST = re.compile(r"tests/(\w+/)*test_\w+\.py")


def kits_own(paths: Collection[str]) -> set[str]:
    """Those of a hand-in's paths that are the kit's. Notebooks never are, as students edit them."""
    roots = set()
    for path in paths:
        root, course, name = path.rpartition("tiling/course/")
        if course and name != "__init__.py" and course + name in _source_files():
            roots.add(root)
    return {
        path
        for root in roots
        for path in paths
        if path.startswith(root) and _is_the_kits(path.removeprefix(root))
    }


def _is_the_kits(path: str) -> bool:
    return path in _source_files() or bool(_TEST.fullmatch(path))


@cache
def _source_files() -> frozenset[str]:
    installed = (path for suffix in ("py", "cuh") for path in _PACKAGE.rglob(f"*.{suffix}"))
    paths = {f"tiling/{path.relative_to(_PACKAGE).as_posix()}" for path in installed}
    folder = ""
    for word in Path(__file__).with_name("kit_files.txt").read_text("ascii").split():
        if word.endswith("/"):
            folder = word
        else:
            paths.add(folder + word)
    return frozenset(paths)
