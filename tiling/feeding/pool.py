"""A caching allocator, small enough to read, with the hazard that real ones have."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tiling.device.backends import choose_backend


class BufferPool:
    """Hands out device arrays again, because allocating and freeing them is slow.

    The host gives an array back long before the device is done with it. Like PyTorch's allocator,
    the pool knows only the stream that took the array, and must be told of any other.
    """

    def __init__(self, *, backend: str = "auto") -> None:
        self._cuda = choose_backend(backend).cuda
        # By shape and dtype: each idle array, with the events that follow its last uses.
        self._idle: defaultdict[Any, list[tuple[Any, list[Any]]]] = defaultdict(list)
        # By id: each array that is out, with the stream that took it.
        self._taken: dict[int, tuple[Any, Any]] = {}

    def take(self, shape: Any, dtype: DTypeLike = np.float32, stream: Any = 0) -> Any:
        """A device array with any contents, for work that is queued on `stream` from now on."""
        shape, dtype = np.broadcast_shapes(shape), np.dtype(dtype)
        if idle := self._idle[shape, dtype]:
            array, last_uses = idle.pop()
            for event in last_uses:
                event.wait(stream)  # the new owner overwrites what the last may still be reading
        else:
            array = self._cuda.device_array(shape, dtype)
        self._taken[id(array)] = array, stream
        return array

    def give_back(self, array: Any, also_used_on: Iterable[Any] = ()) -> None:
        """Let the array be taken again. Neither this nor `take` makes the host wait.

        Leaving a stream out of `also_used_on` is the caching-allocator bug: its work on the array
        then races with that of the next owner.
        """
        if id(array) not in self._taken:
            raise ValueError(
                "This array is not out of this pool. Give back what take() gave, not a slice of "
                "it, and only once."
            )
        if not isinstance(also_used_on, Iterable):
            raise TypeError("also_used_on takes a list of streams, as in also_used_on=[stream].")
        _, owner = self._taken[id(array)]
        last_uses = []
        for stream in (owner, *also_used_on):
            last_uses.append(self._cuda.event(timing=False))
            last_uses[-1].record(stream)
        del self._taken[id(array)]
        self._idle[tuple(array.shape), array.dtype].append((array, last_uses))
