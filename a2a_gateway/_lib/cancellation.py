"""Cancellation stops work in a thread once nobody waits for its result. Outside such work it has no effect."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_REPEAT_SECONDS = 0.05  # DuckDB forgets an interrupt that comes between two queries.


class WorkCancelled(BaseException):
    """The work's result is no longer wanted. Like asyncio's CancelledError, it passes handlers of Exception."""


class CancelSignal:
    """A cancel signal tells one piece of work in a thread to stop."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.interrupts: list[Callable[[], object]] = []
        self.lock = threading.Lock()
        """Held while `interrupts` changes or is called, so that nothing is interrupted as it is being closed."""

    def run(self, work: Callable[[], T]) -> T:
        _thread.cancellation = self
        try:
            return work()
        finally:
            _thread.cancellation = None

    def cancel(self) -> None:
        with self.lock:
            self.is_cancelled = True
            for interrupt in self.interrupts:
                interrupt()
            if self.interrupts:
                threading.Timer(_REPEAT_SECONDS, self.cancel).start()


class _Thread(threading.local):
    """The state of one thread. A context variable would be hidden by the context that `to_thread` brings."""

    cancellation: CancelSignal | None = None
    at_each_step: Callable[[], None] | None = None


_thread = _Thread()


def raise_if_cancelled() -> None:
    """Raise WorkCancelled if this thread's work was cancelled. Call it at each step of a long loop."""
    if (cancellation := _thread.cancellation) and cancellation.is_cancelled:
        raise WorkCancelled
    if _thread.at_each_step:
        _thread.at_each_step()


def run_with_steps(work: Callable[[], T], at_each_step: Callable[[], None]) -> T:
    """Run `work`, and call `at_each_step` at each of its `raise_if_cancelled`, which lets the work be paused."""
    _thread.at_each_step = at_each_step
    try:
        return work()
    finally:
        _thread.at_each_step = None


@contextmanager
def interruptible(interrupt: Callable[[], object]) -> Iterator[None]:
    """Make a block that waits on a library cancellable. Another thread calls `interrupt`, perhaps several times."""
    if (cancellation := _thread.cancellation) is None:
        yield
        return
    with cancellation.lock:
        if cancellation.is_cancelled:
            raise WorkCancelled
        cancellation.interrupts.append(interrupt)
    try:
        yield
    except Exception:
        raise_if_cancelled()  # The library's error is then no fault of what it was reading.
        raise
    finally:
        with cancellation.lock:
            cancellation.interrupts.remove(interrupt)
