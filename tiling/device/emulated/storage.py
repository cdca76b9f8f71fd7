"""One allocation of emulated device memory, and which of its cells nobody has written."""

import numpy as np

# New memory holds this pattern, which is NaN as float32 and as float64, and an unlikely int.
_POISON = np.uint32(0xFFF7A5C3)
_ALIGNMENT = 256  # as cudaMalloc's


class Storage:
    def __init__(self, nbytes: int, initialised: bool) -> None:
        words = np.empty((nbytes + _ALIGNMENT) // 4 + 1, np.uint32)
        if not initialised:
            words.fill(_POISON)
        start = -words.ctypes.data % _ALIGNMENT
        self.bytes = words.view(np.uint8)[start : start + nbytes]
        self.began_initialised = initialised
        self.may_be_written = initialised

    def unwritten(self, itemsize: int) -> np.ndarray | None:
        """For each cell, whether it is surely still as allocated. None if no cell is."""
        cells = self.bytes.size // itemsize
        if not self.may_be_written:
            return np.ones(cells, bool)
        if self.began_initialised or itemsize % 4:  # a narrow cell may hold the pattern by chance
            return None
        words = self.bytes[: cells * itemsize].view(np.uint32).reshape(cells, itemsize // 4)
        return np.asarray((words == _POISON).all(axis=1))
