"""A limit on what an answer may cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Budget:
    """`figure` may be at most `limit` in every case. `what` is its unit, such as "sectors".

    For a `Launch`, `figure` takes the launch's `tiling.profile`. So does `picture`, which a
    notebook then shows in place of who computes what.
    """

    what: str
    limit: float
    figure: Callable[[Any], float]
    picture: Callable[[Any], Any] | None = None

    def __str__(self) -> str:
        return f"at most {self.limit:g} {self.what}"
