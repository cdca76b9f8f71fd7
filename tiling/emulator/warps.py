"""Warp operations: barriers among the lanes of a mask, at which values change hands."""

from typing import Any

from tiling.emulator import native
from tiling.emulator import protocol as p
from tiling.emulator.native import entry_point, inlined
from tiling.emulator.scheduler import mailbox_of, notify, unit_of
from tiling.limits import WARP_SIZE

_UNDEFINED = -1  # all bits set, like memory that nobody wrote


@entry_point
def settle_warps(address: int) -> int:
    """Release every group of lanes that is complete. Gives whether any thread can now run."""
    launch = native.words_at(address)
    moves, stuck = False, -1
    for thread in range(launch[p.UNIT_COUNT]):
        state = unit_of(launch, thread)[p.STATE]
        moves |= state == p.OTHERS_TO_RUN
        if state >= p.SYNC_WARP:
            group, missing = _gather(launch, thread)
            if missing < 0:
                _release(launch, thread, group)
                moves = True
            elif stuck < 0:
                stuck = thread
    if moves or not launch[p.ON_EVENT]:
        return moves
    group, missing = _gather(launch, stuck)
    notify(launch, p.THREADS_DIVERGE, stuck, missing)
    _release(launch, stuck, group)  # an observed run goes on after a fault
    return True


@inlined
def _gather(launch: Any, thread: int) -> tuple[int, int]:
    """The lanes that wait with `thread`, and a thread that is still awaited (or -1)."""
    first = thread - thread % WARP_SIZE
    operation, request = unit_of(launch, thread)[p.STATE], mailbox_of(launch, thread)
    mask = request[p.WARP_MASK]
    group = 1 << (thread - first)
    missing = -1 if mask & group else thread
    for other in range(first, min(first + WARP_SIZE, launch[p.UNIT_COUNT])):
        state, mailbox = unit_of(launch, other)[p.STATE], mailbox_of(launch, other)
        lane = 1 << (other - first)
        if operation == p.ACTIVE_MASK:  # waits for nobody, and counts whoever is on this line
            group |= lane * (state == operation and mailbox[p.SITE] == request[p.SITE])
        elif mask & lane and state != p.EXITED:
            if state == operation and mailbox[p.WARP_MASK] == mask:
                group |= lane
            else:
                missing = other
    return group, missing


@inlined
def _release(launch: Any, thread: int, group: int) -> None:
    first = thread - thread % WARP_SIZE
    operation = unit_of(launch, thread)[p.STATE]
    for lane in range(WARP_SIZE):
        if group >> lane & 1:
            mailbox = mailbox_of(launch, first + lane)
            if p.SHUFFLE_INDEX <= operation <= p.SHUFFLE_XOR:
                mailbox[p.REPLY] = _shuffled(launch, operation, first, lane, group)
            elif operation != p.SYNC_WARP:
                mailbox[p.REPLY] = _agreeing(launch, operation, first, lane, group)
            mailbox[p.WARP_MASK] = group
            unit_of(launch, first + lane)[p.STATE] = p.NOTHING
    if operation != p.ACTIVE_MASK:
        notify(launch, p.WARP_MEETS, first, group)


@inlined
def _shuffled(launch: Any, operation: int, first: int, lane: int, group: int) -> int:
    source = mailbox_of(launch, first + lane)[p.WARP_OPERAND] & (WARP_SIZE - 1)
    if operation == p.SHUFFLE_UP:
        source = lane - source
    elif operation == p.SHUFFLE_DOWN:
        source = lane + source
    elif operation == p.SHUFFLE_XOR:
        source = lane ^ source
    if not 0 <= source < WARP_SIZE:
        source = lane
    if group >> source & 1:
        return mailbox_of(launch, first + source)[p.VALUE]
    notify(launch, p.SHUFFLE_MISSES, first + lane, source)
    return _UNDEFINED


@inlined
def _agreeing(launch: Any, operation: int, first: int, lane: int, group: int) -> int:
    if operation == p.ACTIVE_MASK:
        return group
    wanted = mailbox_of(launch, first + lane)[p.VALUE] if operation == p.MATCH else 1
    lanes = 0
    for other in range(WARP_SIZE):
        if group >> other & 1 and mailbox_of(launch, first + other)[p.VALUE] == wanted:
            lanes |= 1 << other
    return lanes
