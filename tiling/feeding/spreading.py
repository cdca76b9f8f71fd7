"""`StreamSpreader`: independent pieces of work side by side, in the order of one stream."""

from collections.abc import Callable
from itertools import cycle
from typing import Any, TypeVar

from tiling.device.backends import choose_backend
from tiling.feeding.arguments import read_count, require_function

Result = TypeVar("Result")


class StreamSpreader:
    """Forks work from the caller's stream onto streams of its own, and joins it again."""

    def __init__(self, streams: int = 2, *, backend: str = "auto") -> None:
        count, cuda = read_count("streams", streams), choose_backend(backend).cuda
        self._streams = [cuda.stream() for _ in range(count)]
        # A wait refers to the latest record before it, so every run can use the same events.
        self._fork = cuda.event(timing=False)
        self._joins = [cuda.event(timing=False) for _ in range(count)]

    def run(self, *pieces: Callable[[Any], Result], stream: Any = 0) -> list[Result]:
        """Call each piece with a stream to queue its work on, and give what the pieces return.

        That work starts after what `stream` already holds, and whatever `stream` is given next
        starts after all of it. The host does not wait. No piece may write what another uses.
        """
        for piece in pieces:
            require_function("Each piece", piece, "run(lambda s: kernel[grid, block, s](x), ...)")
        branches = self._streams[: len(pieces)]
        self._fork.record(stream)
        for branch in branches:
            self._fork.wait(branch)  # the pieces read what the caller's stream is still writing
        try:
            return [piece(branch) for piece, branch in zip(pieces, cycle(branches))]
        finally:
            # All records come first: a wait on the default stream would hold up a later one.
            joins = self._joins[: len(branches)]
            for branch, join in zip(branches, joins, strict=True):
                join.record(branch)
            for join in joins:
                join.wait(stream)  # the caller goes on to read what the pieces write
