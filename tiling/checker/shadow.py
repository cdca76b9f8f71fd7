"""The checker's observer. It keeps a few stamps for each cell of memory, and never a log."""

from typing import Any

from tiling.checker import layout as t
from tiling.checker.ordering import is_concurrent, remember, stamp_of, tick, warp_meets
from tiling.emulator import native
from tiling.emulator import protocol as p
from tiling.emulator.native import entry_point, inlined, out_of_line
from tiling.emulator.scheduler import mailbox_of, stop
from tiling.limits import MAX_THREADS_PER_BLOCK

# When the steps run out, go on for a hundredth as many again to see which loops are still turning.
_GRACE = 100
_NEVER = 2**63 - 1


@entry_point
def on_access(address: int, number: int, at: int, bits: int) -> int:
    record = native.words_at(address)
    _catch_up(record)
    native.words_at(record[t.CONTROL])[p.ITERATIONS_LEFT] -= 1
    return native.call(record[t.EXAMINE], address, number, at, bits)


@inlined
def _catch_up(record: Any) -> None:
    if native.words_at(record[t.QUEUE])[0]:
        native.call(record[t.DRAIN], native.address_of(record))


@entry_point
def drain(address: int) -> int:
    """Work through the queued reads. Most are plainly harmless, and need no more than a stamp."""
    record = native.words_at(address)
    queue, now = native.words_at(record[t.QUEUE]), stamp_of(record, record[t.THREAD], 0)
    native.words_at(record[t.CONTROL])[p.ITERATIONS_LEFT] -= queue[0] // 2
    # Without warp operations, any two readers since the last barrier stand for all the others.
    enough = _NEVER if native.words_at(record[t.LAUNCH])[p.SETTLE_WARPS] else record[t.LAST_BARRIER]
    for read in range(queue[0] >> 1):
        number, at = queue[2 * read + 1], queue[2 * read + 2]
        site = _site(record, number)
        buffer = native.words_at(site[t.LAST_BUFFER])
        if site[t.READS_ONE_CELL] and buffer[t.START] <= at < buffer[t.END]:
            cell = (at - buffer[t.START]) >> buffer[t.SHIFT]
            kept = _stamps(buffer, t.READ, cell)
            if kept[0] != 0 and _is_settled(record, buffer, cell):
                if kept[1] < enough:
                    remember(record, buffer[t.SPACE], kept, now | number)
                continue
        native.call(record[t.EXAMINE], address, number, at, 0)
    queue[0] = 0
    return 0


@inlined
def _is_settled(record: Any, buffer: Any, cell: int) -> bool:
    """Whether the cell is an input, or was written by this block before its last barrier."""
    if buffer[t.ACTIONS_SEEN] == 1 << t.READ:
        return not buffer[t.IS_WATCHED]
    if buffer[t.ACTIONS_SEEN] >> t.ATOMIC:
        return False
    return record[t.BLOCK_START] <= _stamps(buffer, t.WRITE, cell)[0] < record[t.LAST_BARRIER]


@entry_point
def examine(address: int, number: int, at: int, bits: int) -> int:
    record = native.words_at(address)
    site = _site(record, number)
    buffer = native.words_at(site[t.LAST_BUFFER])
    if not buffer[t.START] <= at < buffer[t.END]:
        found = _buffer_at(record, at)
        if found < 0:  # a constant array, or the scratch cell
            return 0
        site[t.LAST_BUFFER] = record[t.BUFFERS] + 8 * t.BUFFER_WORDS * found
        buffer = native.words_at(site[t.LAST_BUFFER])

    action, stamp = site[t.ACTION], stamp_of(record, record[t.THREAD], number)
    cell = (at - buffer[t.START]) >> buffer[t.SHIFT]
    end = cell + (site[t.SIZE] >> buffer[t.SHIFT])
    site[t.READS_ONE_CELL] = action == t.READ and end == cell + 1
    buffer[t.ACTIONS_SEEN] |= 1 << action
    while cell < end:
        if action != t.WRITE and buffer[t.IS_WATCHED]:
            _check_written(record, buffer, cell, stamp, at)
        if buffer[t.SPACE] != t.LOCAL:
            _check_races(record, buffer, action, cell, stamp, at, bits)
        kept = _stamps(buffer, action, cell)
        if kept[0] == 0:
            _note_progress(record)
        remember(record, buffer[t.SPACE], kept, stamp)
        cell += 1
    if action != t.READ and record[t.PROBE] >= 0:
        lowest = native.words_at(buffer[t.LOWEST_WRITES])
        slot = record[t.PROBE] * MAX_THREADS_PER_BLOCK + record[t.THREAD]
        if lowest[slot] == 0 or at < lowest[slot]:
            lowest[slot] = at
    return 0


@inlined
def _check_written(record: Any, buffer: Any, cell: int, stamp: int, at: int) -> None:
    is_global = buffer[t.SPACE] == t.GLOBAL
    since = 1 if is_global else record[t.BLOCK_START]
    if _stamps(buffer, t.WRITE, cell)[0] < since and _stamps(buffer, t.ATOMIC, cell)[0] < since:
        is_empty = not is_global or native.bytes_at(buffer[t.FLAGS])[cell] & t.UNINITIALISED
        _tally(record, t.UNINITIALISED_READ if is_empty else t.READS_BEFORE_WRITING, stamp, 0, at)


@inlined
def _check_races(
    record: Any, buffer: Any, action: int, cell: int, stamp: int, at: int, bits: int
) -> None:
    # Reads do not conflict with reads, nor atomics with atomics.
    conflicting = buffer[t.ACTIONS_SEEN] & ~(0 if action == t.WRITE else 1 << action)
    if not conflicting:
        return
    for earlier in range(3):
        if conflicting >> earlier & 1:
            kept = _stamps(buffer, earlier, cell)
            rival = kept[0] if is_concurrent(record, buffer[t.SPACE], kept[0]) else kept[1]
            if is_concurrent(record, buffer[t.SPACE], rival):
                _race(record, buffer, cell, stamp, rival, at, bits)


@out_of_line
def _race(record: Any, buffer: Any, cell: int, stamp: int, other: int, at: int, bits: int) -> None:
    site, kind = _site(record, stamp & t.SITE_MASK), t.RACE
    if site[t.ACTION] == t.WRITE and _site(record, other & t.SITE_MASK)[t.ACTION] == t.WRITE:
        native.bytes_at(buffer[t.FLAGS])[cell] |= t.CONTESTED
        byte = 0
        while (
            byte < 8 and byte < site[t.SIZE] and native.bytes_at(at)[byte] == bits >> 8 * byte & 255
        ):
            byte += 1
        if byte == site[t.SIZE]:
            kind = t.SAME_VALUE
    _tally(record, kind, stamp, other, at)


@entry_point
def on_event(address: int, event: int, subject: int, detail: int) -> int:
    record = native.words_at(address)
    launch, thread = native.words_at(record[t.LAUNCH]), record[t.THREAD]
    _catch_up(record)
    if event == p.THREAD_RUNS:
        record[t.THREAD] = subject
    elif event == p.THREAD_EXITS:
        _note_progress(record)
    elif event == p.BARRIER_OPENS:
        record[t.LAST_BARRIER] = tick(record)
    elif event == p.BLOCK_STARTS:
        _start_block(record, launch, subject)
    elif event == p.WARP_MEETS:
        warp_meets(record, subject, detail)
    elif event == p.STRAY_INDEX or event == p.NEGATIVE_INDEX:
        _bad_index(record, event, subject, detail, mailbox_of(launch, thread))
    elif event == p.THREADS_DIVERGE:
        _tally(record, t.DIVERGENCE, _halt_of(record, subject), _halt_of(record, detail), 0)
    elif event == p.SHUFFLE_MISSES:
        _tally(record, t.SHUFFLE_MISS, _halt_of(record, subject), 0, detail)
    elif event == p.THREAD_RAISES:
        _tally(record, t.RAISE, stamp_of(record, thread, subject), 0, 0)
    elif event == p.LOOP_OVERRUNS:
        row = _tally(record, t.OVERRUN, stamp_of(record, thread, subject), 0, 0)
        row[t.STAMP], row[t.ADDRESS] = stamp_of(record, thread, subject), record[t.STALLS]
        if native.words_at(record[t.CONTROL])[p.ITERATIONS_LEFT] < -record[t.MAX_STEPS] // _GRACE:
            stop(launch)
    return 0


@inlined
def _start_block(record: Any, launch: Any, block: int) -> None:
    record[t.BLOCK_START] = record[t.LAST_BARRIER] = tick(record)
    native.words_at(record[t.BLOCK_CLOCKS])[block] = record[t.CLOCK]
    x, y, z = launch[p.BLOCK_IDX], launch[p.BLOCK_IDX + 1], launch[p.BLOCK_IDX + 2]
    record[t.PROBE] = x + 2 * y + 3 * z if x + y + z <= 1 else -1


@inlined
def _bad_index(record: Any, event: int, site: int, array: int, mailbox: Any) -> None:
    kind = t.STRAY_INDEX if event == p.STRAY_INDEX else t.NEGATIVE_INDEX
    row = _tally(record, kind, stamp_of(record, record[t.THREAD], site), 0, array)
    words = record[t.PAYLOAD_WORDS]
    for slot in range(t.TALLY, t.TALLY + words):
        word = mailbox[p.PAYLOAD + slot - t.TALLY]
        if row[t.COUNT] == 1:
            row[slot] = word
        if row[t.COUNT] == 1 or word < row[slot + words]:
            row[slot + words] = word
        if row[t.COUNT] == 1 or word > row[slot + 2 * words]:
            row[slot + 2 * words] = word
    writes = _site(record, site)[t.ACTION] != t.READ
    if kind == t.STRAY_INDEX and writes and record[t.STRAY_COUNT] < t.STRAY_ROWS:
        stray = native.words_at(record[t.STRAYS] + 8 * t.STRAY_WORDS * record[t.STRAY_COUNT])
        stray[0], stray[1] = site, array
        for axis in range(t.STRAY_INDICES):
            stray[2 + axis] = mailbox[p.PAYLOAD + axis]
        record[t.STRAY_COUNT] += 1


@out_of_line
def _tally(record: Any, kind: int, stamp: int, other: int, at: int) -> Any:
    """Count an incident in a hash table, and give its row."""
    key = (_buffer_at(record, at) + 2 << 4 | kind) << t.SITE_BITS | stamp & t.SITE_MASK
    key = key << t.SITE_BITS | other & t.SITE_MASK
    row_bytes = 8 * (t.TALLY + 3 * record[t.PAYLOAD_WORDS])
    slot = (key * 0x1E3779B97F4A7C15 >> 40) % t.INCIDENT_ROWS
    row = native.words_at(record[t.INCIDENTS] + row_bytes * slot)
    while row[t.KEY] != key and row[t.KEY] != 0:
        slot = (slot + 1) % t.INCIDENT_ROWS
        row = native.words_at(record[t.INCIDENTS] + row_bytes * slot)
    if row[t.KEY] == 0:
        # Races come in pairs of sites, so only they can fill the table. They get half of it.
        if record[t.INCIDENT_COUNT] >= t.INCIDENT_ROWS // (2 if kind <= t.SAME_VALUE else 1) - 1:
            return native.words_at(record[t.INCIDENTS] + row_bytes * t.INCIDENT_ROWS)  # a spare
        record[t.INCIDENT_COUNT] += 1
        row[t.KEY], row[t.KIND], row[t.ORDER] = key, kind, record[t.INCIDENT_COUNT]
        row[t.STAMP], row[t.OTHER_STAMP], row[t.ADDRESS] = stamp, other, at
    row[t.COUNT] += 1
    return row


@inlined
def _note_progress(record: Any) -> None:
    """A thread ended or touched a new cell, which cannot go on for ever: count steps anew."""
    control = native.words_at(record[t.CONTROL])
    record[t.STALLS] += control[p.ITERATIONS_LEFT] < 0
    control[p.ITERATIONS_LEFT] = record[t.MAX_STEPS]


@inlined
def _halt_of(record: Any, thread: int) -> int:
    """A stamp for the place where a thread waits, or where it left the kernel."""
    return stamp_of(record, thread, mailbox_of(native.words_at(record[t.LAUNCH]), thread)[p.SITE])


@inlined
def _buffer_at(record: Any, at: int) -> int:
    for number in range(record[t.BUFFER_COUNT]):
        buffer = native.words_at(record[t.BUFFERS] + 8 * t.BUFFER_WORDS * number)
        if buffer[t.START] <= at < buffer[t.END]:
            return number
    return -1


@inlined
def _site(record: Any, number: int) -> Any:
    return native.words_at(record[t.SITES] + 8 * t.SITE_WORDS * number)


@inlined
def _stamps(buffer: Any, action: int, cell: int) -> Any:
    return native.words_at(buffer[t.STAMPS] + 16 * (action * buffer[t.CELLS] + cell))
