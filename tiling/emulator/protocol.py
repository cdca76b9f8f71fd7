"""The words that compiled kernels, the scheduler and observers exchange.

A kernel compiles to one native function, which runs one thread up to its next barrier:

    step(launch, mailbox, frame, locals, shared, x, y, z, resume) -> where to resume

`launch`, `mailbox` and the control record are arrays of int64, indexed by the constants below.
They are plain ints because Numba compiles those fastest.
"""

from enum import IntEnum

STEP_PARAMETERS = ("launch", "mailbox", "frame", "locals", "shared", "x", "y", "z", "resume")

# `resume`: positive values name a barrier.
START = 0
FINISHED = -1
ABORTED = -2  # the mailbox says why

# The launch record: constant while a step runs. Each worker has its own.
BLOCK_IDX = 0  # x, y and z
BLOCK_DIM = 3
GRID_DIM = 6
BLOCK_NUMBER = 9
DYNAMIC_SHARED_BYTES = 10
CONTROL = 11  # the address of the control record
ON_PRINT = 12  # void (mailbox)
ON_ACCESS = 13  # void (observer, site, address, bits written)
ON_EVENT = 14  # void (observer, event, subject, detail)
OBSERVER = 15
SCRATCH = 16  # the address that accesses through a stray index go to, in an observed run
DYNAMIC_SHARED_OFFSET = 17
STEP = 18  # from here on the words are the scheduler's
SETTLE_WARPS = 19  # bool (launch); 0 in a kernel without warp operations
UNITS = 20
UNIT_COUNT = 21
MAILBOXES = 22
MAILBOX_BYTES = 23
FRAMES = 24
FRAME_BYTES = 25
LOCALS = 26
LOCAL_BYTES = 27
SHARED = 28
SHARED_BYTES = 29
READ_QUEUE = 30  # in a queued run: a count of words, then a site and an address for each read
ARGUMENTS = 31

# A row in the table of units. A unit is what one call of `step` runs: a thread, or a gang.
X, Y, Z, RESUME, STATE = range(5)
UNIT_WORDS = 5

# The control record, which all workers share.
BLOCK_LIMIT = 0  # blocks from this number on must stop
ITERATIONS_LEFT = 1  # counted down by loops in an observed run; an observer may top it up
NEXT_BLOCK = 8  # on a cache line of its own, because loops read BLOCK_LIMIT all the time
CONTROL_WORDS = 16

# A thread's mailbox: why it stopped, and the answer that it gets.
SITE = 0
WAITS_FOR = 1
VALUE = 2
REPLY = 3
WARP_MASK = 4
WARP_OPERAND = 5
THREAD_X = 2  # of the lane that aborted; what it has to show follows in the payload
PAYLOAD = 3
MIN_MAILBOX_WORDS = 8

# What a thread waits for.
NOTHING = 0
EXITED = 1
BARRIER = 2
OTHERS_TO_RUN = 3
SYNC_WARP = 4  # this and all that follow are warp operations
SHUFFLE_INDEX = 5
SHUFFLE_UP = 6
SHUFFLE_DOWN = 7
SHUFFLE_XOR = 8
BALLOT = 9
MATCH = 10
ACTIVE_MASK = 11

# Events for an observer, with their subject and detail.
BLOCK_STARTS = 0  # block number
THREAD_RUNS = 1  # thread number
THREAD_EXITS = 2  # thread number
BARRIER_OPENS = 3  # site
WARP_MEETS = 4  # the warp's first thread, the lanes that met
THREADS_DIVERGE = 5  # a waiting thread, a thread that will not come
SHUFFLE_MISSES = 6  # thread number, the lane that takes no part
STRAY_INDEX = 7  # site, the array's address; the mailbox has the indices, then the extents
NEGATIVE_INDEX = 8  # likewise
LOOP_OVERRUNS = 9  # site
THREAD_RAISES = 10  # site
ASSIGNS = 11  # site, value; in a traced run only
QUEUE_IS_FULL = 12  # the observer empties the queue now, and before whatever else it is told
QUEUE_WORDS = 512

# The observer's record in a counted run, which has no events and in which ON_ACCESS is
# void (observer, site, thread in the grid, path, window, loop, address).
ROUNDS_LEFT = 0  # of all loops together; at 0 the launch aborts
LAST_ROUND = 1  # a thread leaves the kernel when any loop gets this far
CALLER = 2  # four words that a caller hands to a device function
SKIPPED_ROUNDS = 6  # after each round of a loop whose rounds can be skipped
OWN_WORDS = 7  # from here to the table, the words are the observer's
SITE_TABLE = 16  # a row for each site
VISITS, THRESHOLD = range(2)  # the rest of a row is the observer's
SITE_WORDS = 8

# Memory that nobody wrote reads as NaN or -1, so that using it shows.
POISON_BYTE = 0xFF


class Mode(IntEnum):
    """How much a compiled kernel tells an observer."""

    FAST = 0  # nothing; a stray index aborts the launch
    OBSERVED = 1  # every access and mishap; the thread goes on after a stray index
    TRACED = 2  # also the value of every integer variable
    COUNTED = 3  # as FAST, but it counts blocks of code and accesses, and reports a sample
    QUEUED = 4  # as OBSERVED, but reads wait in a queue, which saves a call for each
