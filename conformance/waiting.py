"""These functions let checks wait together. Such a check is a generator, which yields the seconds of each pause."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from typing import TypeVar

T = TypeVar("T")
Pauses = Generator[float, None, T]
"""The pauses of a function that waits. Its caller gets the function's result with `yield from`."""


def take_turns(waiters: Iterable[Pauses[None]]) -> None:
    """Run the generators to their ends, one step at a time, so that their pauses overlap."""
    with ExitStack() as stack:
        due = {stack.enter_context(closing(each)): 0.0 for each in waiters}
        while due:
            waiter = min(due, key=due.__getitem__)
            time.sleep(max(0, due[waiter] - time.monotonic()))
            if (pause := next(waiter, None)) is None:
                del due[waiter]
            else:
                due[waiter] = time.monotonic() + pause


def polling(attempt: Callable[[], T], seconds: float, until: Callable[[T], object] | None = None) -> Pauses[T]:
    """Repeat `attempt` until its result satisfies `until` or the time is up, and return the last result.

    By default, it waits for a response that is ok, or for any other result that is true.
    """
    deadline, pause = time.monotonic() + seconds, 0.03
    while True:
        result = attempt()
        if (until or is_success)(result) or time.monotonic() > deadline:
            return result
        yield min(pause, max(0, deadline - time.monotonic()))
        pause = min(pause * 1.3, max(0.25, seconds / 20))


def is_success(result: object) -> bool:
    return bool(getattr(result, "ok", result))


def slept_through(pauses: Pauses[T]) -> T:
    """Run a generator by itself, and return its result."""
    try:
        while True:
            time.sleep(next(pauses))
    except StopIteration as end:
        result: T = end.value
        return result


def in_background(work: Callable[[], T]) -> Future[T]:
    """Begin a call that blocks. An executor's thread would keep an interrupted run from ending."""
    future: Future[T] = Future()

    def complete() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=complete, daemon=True).start()
    return future


def result_of(future: Future[T]) -> Pauses[T]:
    while not future.done():
        yield 0.1
    return future.result()
