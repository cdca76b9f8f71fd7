"""Streams and events. Work is done before the call that asks for it returns."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Stream:
    def __init__(self, name: str = "stream") -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<emulated {self._name}>"

    def synchronize(self) -> None:
        """Wait for the stream's work, of which none is ever left."""

    @contextmanager
    def auto_synchronize(self) -> Iterator["Stream"]:
        yield self
        self.synchronize()

    def add_callback(self, callback: Callable[..., Any], arg: Any = None) -> None:
        callback(self, 0, arg)

    async def async_done(self) -> "Stream":
        return self


class Event:
    def __init__(self, timing: bool) -> None:
        self._timing = timing
        self._seconds: float | None = None

    def record(self, stream: Any = 0) -> None:
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Wait for the work before the event, of which none is ever left."""

    def wait(self, stream: Any = 0) -> None:
        """Make `stream` wait for the event, which has always happened."""

    def elapsed_time(self, evtend: "Event") -> float:
        """Emulated milliseconds: the CPU's own time, which says nothing about a GPU."""
        if not (self._timing and evtend._timing):
            raise ValueError("An event made with timing=False takes no time. Use cuda.event().")
        if self._seconds is None or evtend._seconds is None:
            raise ValueError("Both events must be recorded first. Call .record() on each.")
        return 1000 * (evtend._seconds - self._seconds)


_DEFAULT = Stream("default stream")


def stream() -> Stream:
    return Stream()


def default_stream() -> Stream:
    return _DEFAULT


legacy_default_stream = per_thread_default_stream = default_stream


def event(timing: bool = True) -> Event:
    return Event(timing)


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    return evtstart.elapsed_time(evtend)


def synchronize() -> None:
    """Wait for every stream, on which no work is ever left."""
