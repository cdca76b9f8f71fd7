"""The tables of int64 that the compiled observer (`shadow`) shares with Python (`record`)."""

# A stamp says when an access happened, by which thread of its block, and at which site.
# The clock ticks when a block starts, a barrier opens or a warp meets. No access has the stamp 0.
SITE_BITS = 16
THREAD_BITS = 10
CLOCK_SHIFT = SITE_BITS + THREAD_BITS
SITE_MASK = (1 << SITE_BITS) - 1
THREAD_MASK = (1 << THREAD_BITS) - 1

# The observer's record.
(
    EXAMINE,  # the addresses of the two functions of these names in `shadow`
    DRAIN,
    QUEUE,
    LAUNCH,
    CONTROL,
    SITES,
    BUFFERS,
    BUFFER_COUNT,
    INCIDENTS,
    INCIDENT_COUNT,
    PAYLOAD_WORDS,
    STRAYS,
    STRAY_COUNT,
    BLOCK_CLOCKS,  # the clock at the start of each block
    WARP_CLOCKS,  # [t, lane]: what that lane of t's warp did before this clock, t has waited for
    MAX_STEPS,
    CLOCK,
    THREAD,
    BLOCK_START,  # as a stamp
    LAST_BARRIER,  # as a stamp
    PROBE,  # which of the probed blocks is running, or -1
    STALLS,  # how often the steps have run out
    RECORD_WORDS,
) = range(23)

# A site.
ACTION, SIZE, LAST_BUFFER, READS_ONE_CELL, SITE_WORDS = range(5)
READ, WRITE, ATOMIC = range(3)

# A buffer: a stretch of memory, in cells of 2**SHIFT bytes.
(
    START,
    END,
    SHIFT,
    CELLS,
    SPACE,
    STAMPS,  # [action, cell, 2]
    FLAGS,  # a byte per cell
    ACTIONS_SEEN,  # a bit per action
    IS_WATCHED,  # whether reading a cell that the kernel has not written matters
    LOWEST_WRITES,  # [probe, thread]: the lowest address that each thread of a probed block wrote
    BUFFER_WORDS,
) = range(11)
GLOBAL, SHARED, LOCAL = range(3)
UNINITIALISED, CONTESTED = 1, 2

# Block 0, and its neighbours along x, y and z, show how the output is shared out.
PROBES = 4

# An incident: the first of its kind at a pair of sites in a buffer, and how many followed.
# After TALLY come three payloads: the first one, then the lowest and highest of each word.
KEY, COUNT, ORDER, KIND, STAMP, OTHER_STAMP, ADDRESS, TALLY = range(8)
INCIDENT_ROWS = 8192
(
    RACE,
    SAME_VALUE,
    UNINITIALISED_READ,
    READS_BEFORE_WRITING,
    STRAY_INDEX,
    NEGATIVE_INDEX,
    DIVERGENCE,
    SHUFFLE_MISS,
    OVERRUN,
    RAISE,
) = range(10)

# A stray write, for pictures: its site, the array's address, and its first indices.
STRAY_ROWS = 20_000
STRAY_INDICES = 4
STRAY_WORDS = 2 + STRAY_INDICES
