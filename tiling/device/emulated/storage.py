"""One allocation of emulated device memory, and which of its cells nobody has written."""

import numpy as np

from tiling.limits import ALLOCATION_ALIGNMENT

# New memory holds this pattern, which is NaN as float32 and as float64, and an unlikely int.
_POISON = np.uint32(0xFFF7A5C3)


class Storage:
    def __init__(self, nbytes: int, initialised: bool) -> None:
        words = np.empty((nbytes + ALLOCATION_ALIGNMENT) // 4 + 1, np.uint32)
        if not initialised:
            words.fill(_POISON)
        start = -words.ctypes.data % ALLOCATION_ALIGNMENT
        self.bytes = words.view(np.uint8)[start : start + nbytes]
        self.began_initialised = initialised
        self.may_be_written = initialised

    def unwritten(self, cells: np.ndarray) -> np.ndarray | None:
        """Which cells of a view of this memory are surely as allocated. None if none is."""
        if not self.may_be_written:
            return np.ones(cells.shape, bool)
        if self.began_initialised or cells.itemsize % 4:  # a narrow cell may match by chance
            return None
        words = np.ascontiguousarray(cells).reshape(-1).view(np.uint32)
        poisoned = (words == _POISON).reshape(*cells.shape, cells.itemsize // 4).all(axis=-1)
        return np.asarray(poisoned) if poisoned.any() else None
