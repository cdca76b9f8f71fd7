"""Does an earlier access happen before the running thread's next one, whatever the schedule?"""

from typing import Any

from tiling.checker import layout as t
from tiling.emulator import native
from tiling.emulator.native import inlined
from tiling.limits import WARP_SIZE


@inlined
def stamp_of(record: Any, thread: int, site: int) -> int:
    return record[t.CLOCK] << t.CLOCK_SHIFT | thread << t.SITE_BITS | site


@inlined
def thread_of(stamp: int) -> int:
    return stamp >> t.SITE_BITS & t.THREAD_MASK


@inlined
def is_concurrent(record: Any, space: int, stamp: int) -> bool:
    if stamp < record[t.BLOCK_START]:
        # Nothing orders two blocks, but each has shared memory of its own.
        return stamp != 0 and space == t.GLOBAL
    thread, other = record[t.THREAD], thread_of(stamp)
    if stamp < record[t.LAST_BARRIER] or other == thread:
        return False
    if other ^ thread >= WARP_SIZE:  # in different warps
        return True
    return stamp >> t.CLOCK_SHIFT >= _warp_clocks(record, thread)[other & WARP_SIZE - 1]


@inlined
def remember(record: Any, space: int, kept: Any, stamp: int) -> None:
    """Keep the two accesses to a cell that a later one is most likely to race with.

    One that happens before the new access can go: whatever races with it races with the new one.
    """
    if not is_concurrent(record, space, kept[0]):
        kept[0] = stamp
    elif kept[0] >= record[t.BLOCK_START]:  # else nothing beats it: it races with all that follow
        if kept[1] >= record[t.LAST_BARRIER] and thread_of(kept[0] ^ kept[1]) >= WARP_SIZE:
            return  # two warps: no thread can wait for both, short of a barrier
        if thread_of(kept[0] ^ stamp) >= WARP_SIZE or not is_concurrent(record, space, kept[1]):
            kept[1] = stamp


@inlined
def tick(record: Any) -> int:
    record[t.CLOCK] += 1
    return record[t.CLOCK] << t.CLOCK_SHIFT


@inlined
def warp_meets(record: Any, first: int, lanes: int) -> None:
    """Each lane that met has now waited for the others, and for all that they had waited for."""
    tick(record)
    for other in range(WARP_SIZE):
        latest = record[t.CLOCK] if lanes >> other & 1 else 0
        for lane in range(WARP_SIZE):
            if lanes >> lane & 1 and _warp_clocks(record, first + lane)[other] > latest:
                latest = _warp_clocks(record, first + lane)[other]
        for lane in range(WARP_SIZE):
            if lanes >> lane & 1:
                _warp_clocks(record, first + lane)[other] = latest


@inlined
def _warp_clocks(record: Any, thread: int) -> Any:
    return native.words_at(record[t.WARP_CLOCKS] + 8 * WARP_SIZE * thread)
