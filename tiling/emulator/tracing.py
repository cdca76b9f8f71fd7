"""A log of everything that one block does, for pictures. Its length is bounded."""

from dataclasses import dataclass

import numpy as np

from tiling.emulator import native
from tiling.emulator import protocol as p
from tiling.emulator.native import entry_point, inlined
from tiling.emulator.observation import Observation
from tiling.emulator.regions import Region
from tiling.emulator.scheduler import mailbox_of, stop
from tiling.emulator.sites import Site

ACCESS = -1  # in the `event` column, beside the events of `protocol`
ROW = np.dtype([(name, np.int64) for name in ("event", "site", "thread", "phase", "where", "bits")])
_ROW_WORDS = ROW.itemsize // 8
_MOST_ITERATIONS = 50_000_000

_LOG, _CAPACITY, _COUNT, _THREAD, _ONLY_THREAD, _PHASE, _LAUNCH = range(7)


@dataclass(frozen=True)
class Trace:
    """The rows of one block, in the order in which they happened.

    | event                       | where            | bits                |
    |-----------------------------|------------------|---------------------|
    | ACCESS                      | the address      | those written       |
    | ASSIGNS (in Mode.TRACED)    | the new value    |                     |
    | STRAY_INDEX, NEGATIVE_INDEX | the first index  | the second, if any  |
    | BARRIER_OPENS               |                  |                     |

    `phase` counts the barriers that have opened, and `site` is an index into `sites`.
    """

    block: int
    rows: np.ndarray
    sites: list[Site]
    is_complete: bool

    def accesses(self, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """The rows that touch an array, and the flat index of the cell that each touches."""
        rows = self.rows[self.rows["event"] == ACCESS]
        cells = region.cells_at(rows["where"])
        return rows[cells >= 0], cells[cells >= 0]


def trace_block(
    observation: Observation, block: int, thread: int | None = None, most_rows: int = 2_000_000
) -> Trace:
    """Run one block, and log all of its threads or just one."""
    log = np.empty(most_rows, ROW)
    record = np.zeros(7, np.int64)
    record[_LOG], record[_CAPACITY] = log.ctypes.data, most_rows
    record[_ONLY_THREAD] = -1 if thread is None else thread
    record[_LAUNCH] = observation.worker.launch.ctypes.data
    observation.attach(_on_access, _on_event, record)
    finished = observation.run(block, block + 1, _MOST_ITERATIONS)
    rows = log[: min(record[_COUNT], most_rows)].copy()
    touches = rows["event"] == ACCESS
    rows["where"][touches] = observation.in_first_thread(rows["where"][touches])
    return Trace(block, rows, observation.sites, finished and bool(record[_COUNT] <= most_rows))


@entry_point
def _on_access(record: int, site: int, address: int, bits: int) -> int:
    _append(record, ACCESS, site, address, bits)
    return 0


@entry_point
def _on_event(address: int, event: int, subject: int, detail: int) -> int:
    record = native.words_at(address)
    if event == p.THREAD_RUNS:
        record[_THREAD] = subject
    elif event == p.ASSIGNS:
        _append(address, event, subject, detail, 0)
    elif event == p.BARRIER_OPENS:
        _append(address, event, subject, 0, 0)
        record[_PHASE] += 1
    elif event == p.STRAY_INDEX or event == p.NEGATIVE_INDEX:
        mailbox = mailbox_of(native.words_at(record[_LAUNCH]), record[_THREAD])
        _append(address, event, subject, mailbox[p.PAYLOAD], mailbox[p.PAYLOAD + 1])
    elif event == p.LOOP_OVERRUNS:
        stop(native.words_at(record[_LAUNCH]))
    return 0


@inlined
def _append(address: int, event: int, site: int, where: int, bits: int) -> None:
    record = native.words_at(address)
    if record[_ONLY_THREAD] not in (-1, record[_THREAD]) and event != p.BARRIER_OPENS:
        return
    if record[_COUNT] < record[_CAPACITY]:
        row = native.words_at(record[_LOG] + 8 * _ROW_WORDS * record[_COUNT])
        row[0], row[1], row[2] = event, site, record[_THREAD]
        row[3], row[4], row[5] = record[_PHASE], where, bits
    else:
        stop(native.words_at(record[_LAUNCH]))
    record[_COUNT] += 1
