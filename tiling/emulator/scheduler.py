"""Run blocks: step every thread to its next barrier, open the barrier, and go round again."""

from typing import Any

from tiling.emulator import native
from tiling.emulator import protocol as p
from tiling.emulator.native import entry_point, inlined

# How a worker's share of a launch ends, unless it is with the number of a unit that aborted.
COMPLETED = -1
DIVERGED = -2


@entry_point
def run_blocks(address: int, chunk: int) -> int:
    """Take blocks, `chunk` at a time, until none is left or one goes wrong."""
    launch = native.words_at(address)
    control = native.words_at(launch[p.CONTROL])
    block = end = 0
    while True:
        if block == end:
            block = native.fetch_add(control, p.NEXT_BLOCK, chunk)
            end = block + chunk
        if block >= control[p.BLOCK_LIMIT]:
            return COMPLETED
        _start_block(launch, block)
        outcome = _run_block(launch)
        if outcome != COMPLETED:
            # Earlier blocks run on, so that the same mistake is reported every time.
            native.fetch_min(control, p.BLOCK_LIMIT, block + 1)
            return outcome
        block += 1


@inlined
def _start_block(launch: Any, block: int) -> None:
    rows = block // launch[p.GRID_DIM]
    launch[p.BLOCK_NUMBER] = block
    launch[p.BLOCK_IDX] = block - rows * launch[p.GRID_DIM]
    launch[p.BLOCK_IDX + 2] = rows // launch[p.GRID_DIM + 1]
    launch[p.BLOCK_IDX + 1] = rows - launch[p.BLOCK_IDX + 2] * launch[p.GRID_DIM + 1]
    native.fill(launch[p.SHARED], p.POISON_BYTE, launch[p.SHARED_BYTES])
    native.fill(launch[p.LOCALS], p.POISON_BYTE, launch[p.LOCAL_BYTES] * launch[p.UNIT_COUNT])
    for number in range(launch[p.UNIT_COUNT]):
        unit = unit_of(launch, number)
        unit[p.RESUME] = p.START
        unit[p.STATE] = p.NOTHING
    notify(launch, p.BLOCK_STARTS, block, 0)


@inlined
def _run_block(launch: Any) -> int:
    running = launch[p.UNIT_COUNT]
    while running:
        at_barrier = 0
        for number in range(launch[p.UNIT_COUNT]):
            unit = unit_of(launch, number)
            if unit[p.STATE] == p.NOTHING or unit[p.STATE] == p.OTHERS_TO_RUN:
                notify(launch, p.THREAD_RUNS, number, 0)
                unit[p.RESUME] = _step(launch, number)
                if unit[p.RESUME] == p.ABORTED:
                    return number
                if unit[p.RESUME] == p.FINISHED:
                    unit[p.STATE] = p.EXITED
                    running -= 1
                    notify(launch, p.THREAD_EXITS, number, 0)
                else:
                    unit[p.STATE] = mailbox_of(launch, number)[p.WAITS_FOR]
            at_barrier += unit[p.STATE] == p.BARRIER
        if at_barrier < running:
            if launch[p.SETTLE_WARPS] and not native.call(
                launch[p.SETTLE_WARPS], native.address_of(launch)
            ):
                return DIVERGED
        elif running and not _open_barrier(launch):
            return DIVERGED
    return COMPLETED


@inlined
def _step(launch: Any, number: int) -> int:
    unit = unit_of(launch, number)
    return native.call(
        launch[p.STEP],
        native.address_of(launch),
        launch[p.MAILBOXES] + launch[p.MAILBOX_BYTES] * number,
        launch[p.FRAMES] + launch[p.FRAME_BYTES] * number,
        launch[p.LOCALS] + launch[p.LOCAL_BYTES] * number,
        launch[p.SHARED],
        unit[p.X],
        unit[p.Y],
        unit[p.Z],
        unit[p.RESUME],
    )


@inlined
def _open_barrier(launch: Any) -> bool:
    """Let the waiting units go on. Those that have returned hold nobody up."""
    first = 0
    while unit_of(launch, first)[p.STATE] != p.BARRIER:
        first += 1
    site, votes = mailbox_of(launch, first)[p.SITE], 0
    for number in range(launch[p.UNIT_COUNT]):
        mailbox = mailbox_of(launch, number)
        waits = unit_of(launch, number)[p.STATE] == p.BARRIER
        if waits:
            votes += mailbox[p.VALUE]
        if not waits or mailbox[p.SITE] != site:
            if waits and not launch[p.ON_EVENT]:
                return False
            notify(launch, p.THREADS_DIVERGE, first, number)
    notify(launch, p.BARRIER_OPENS, site, 0)
    for number in range(launch[p.UNIT_COUNT]):
        unit = unit_of(launch, number)
        if unit[p.STATE] == p.BARRIER:
            unit[p.STATE] = p.NOTHING
            mailbox_of(launch, number)[p.REPLY] = votes
    return True


@inlined
def unit_of(launch: Any, number: int) -> Any:
    return native.words_at(launch[p.UNITS] + 8 * p.UNIT_WORDS * number)


@inlined
def mailbox_of(launch: Any, number: int) -> Any:
    return native.words_at(launch[p.MAILBOXES] + launch[p.MAILBOX_BYTES] * number)


@inlined
def notify(launch: Any, event: int, subject: int, detail: int) -> None:
    if launch[p.ON_EVENT]:
        native.call(launch[p.ON_EVENT], launch[p.OBSERVER], event, subject, detail)


@inlined
def stop(launch: Any) -> None:
    """Have every thread abort when it next goes round a loop."""
    native.words_at(launch[p.CONTROL])[p.BLOCK_LIMIT] = 0
