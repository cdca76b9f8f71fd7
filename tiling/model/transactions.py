"""What the memory system makes of a warp's request. Each function takes rows of 32 addresses."""

import numpy as np

from tiling.limits import WARP_SIZE
from tiling.model.recording import IDLE

SECTOR_BYTES = 32
LINE_BYTES = 128
BANKS = 32
BANK_BYTES = 4
WIDEST_ACCESS = 16

_LANES = np.arange(WARP_SIZE)
_LANE_HASH = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, WARP_SIZE)


def distinct(addresses: np.ndarray, granule: int) -> np.ndarray:
    """How many aligned pieces of `granule` bytes each request touches."""
    pieces = np.sort(addresses // granule, axis=1)  # IDLE stays negative
    return _is_first(pieces).sum(axis=1)


def wavefronts(addresses: np.ndarray, size: int, broadcasts: bool = True) -> np.ndarray:
    """The passes through the 32 banks that serve each request for cells of `size` bytes.

    A bank gives one word in a pass, to any number of lanes. Wide cells are served to half or a
    quarter of the warp at a time, or to twice as many lanes if neighbours read the same cell.
    """
    if size <= BANK_BYTES:
        return _deepest_bank(addresses, BANK_BYTES, WARP_SIZE, broadcasts)
    size = min(size, WIDEST_ACCESS)
    together = LINE_BYTES // size
    passes = _deepest_bank(addresses, size, together, broadcasts)
    if broadcasts:
        paired = _same_as(addresses, _LANES ^ 1) | _same_as(addresses, _LANES ^ 2)
        passes[paired] = _deepest_bank(addresses[paired], size, 2 * together, broadcasts)
    return passes


def fewest_wavefronts(addresses: np.ndarray, size: int) -> np.ndarray:
    """The passes if the same lanes shared the same cells, but no two cells shared a bank."""
    if size <= BANK_BYTES:
        return np.ones(len(addresses), np.int64)
    size = min(size, WIDEST_ACCESS)
    busy = (addresses != IDLE).reshape(len(addresses), size // BANK_BYTES, -1).any(axis=2)
    return np.minimum(busy.sum(axis=1), wavefronts(addresses, size))


def merge(
    addresses: np.ndarray, size: int, stretch: np.ndarray, widest: int
) -> tuple[np.ndarray, np.ndarray]:
    """How the compiler joins the requests of one `stretch` of straight code.

    It drops repeats, and makes one wide access of neighbouring cells if that is aligned in every
    lane. Gives each request's share of an instruction, and the bytes that this one moves a lane.
    """
    first = addresses[np.arange(len(addresses)), (addresses != IDLE).argmax(axis=1)]
    offsets = np.where(addresses == IDLE, IDLE, addresses - first[:, None])
    family = stretch + offsets @ _LANE_HASH  # the same lanes, the same distances apart
    _, cell, repeats = np.unique(family + first, return_inverse=True, return_counts=True)
    share, width = 1 / repeats[cell], np.full(len(first), size)
    wide = 2 * size
    while wide <= widest:
        _, vector = np.unique(family + first // wide, return_inverse=True)
        is_whole = np.bincount(vector, 1 / repeats[cell])[vector].round() == wide // size
        is_aligned = ((offsets % wide == 0) | (addresses == IDLE)).all(axis=1)
        width[is_whole & is_aligned] = wide
        wide *= 2
    return share * size / width, width


def _deepest_bank(addresses: np.ndarray, size: int, together: int, broadcasts: bool) -> np.ndarray:
    cells = np.sort((addresses // size).reshape(-1, together), axis=1)
    counted = _is_first(cells) if broadcasts else cells >= 0
    banks = LINE_BYTES // size
    slots = banks * np.arange(len(cells))[:, None] + cells % banks
    depths = np.bincount(slots[counted], minlength=banks * len(cells))
    return depths.reshape(-1, WARP_SIZE // together, banks).max(axis=2).sum(axis=1)


def _is_first(ordered: np.ndarray) -> np.ndarray:
    is_new = ordered >= 0
    is_new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return is_new


def _same_as(addresses: np.ndarray, partners: np.ndarray) -> np.ndarray:
    others = addresses[:, partners]
    return ((addresses == others) | (addresses == IDLE) | (others == IDLE)).all(axis=1)
