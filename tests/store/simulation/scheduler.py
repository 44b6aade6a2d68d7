"""A fake clock, and threads that take turns in an order which a seed fixes."""

import asyncio
import contextlib
import secrets
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from unittest import mock

from a2a_gateway._lib.shares import FairExecutor
from a2a_gateway.store.journal.thread import JournalThread

_BEGINNING = 1_800_000_000
_JOB_SECONDS = (0.001, 0.001, 0.01, 0.1, 0.7)  # The longest lets a DuckDB commit come in between.


class SimulatedLoop(asyncio.SelectorEventLoop):
    """An event loop that jumps to its next timer, and runs each thread's job whole, after a random delay."""

    def __init__(self, random):
        self._now, self._random, self._busy_until = 0.0, random, {}
        super().__init__()
        self._selector.select = self._jump

    def time(self):
        return self._now

    def submit(self, executor, work, *arguments):
        def run():
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(*arguments))
                except Exception as error:
                    future.set_exception(error)

        future, begins = Future(), self._now
        if isinstance(executor, JournalThread) or executor._max_workers == 1:  # One thread keeps its jobs in order.
            begins = max(begins, self._busy_until.get(executor, 0))
        self._busy_until[executor] = ends = begins + self._random.choice(_JOB_SECONDS)
        self.call_at(ends, run)
        return future

    def _jump(self, seconds):
        assert seconds is not None, "every task waits for another"
        self._now += seconds
        return []

    def _write_to_self(self):
        """There is no other thread to wake it."""


@contextlib.contextmanager
def simulated_loop(random):
    loop, to_thread = SimulatedLoop(random), asyncio.to_thread

    async def to_simulated_thread(work, *arguments):
        if getattr(work, "__func__", None) is threading.Event.wait:
            return await asyncio.sleep(*arguments)
        return await to_thread(work, *arguments)

    replacements = [
        (ThreadPoolExecutor, "submit", lambda *arguments: loop.submit(*arguments)),
        (FairExecutor, "submit", lambda *arguments: loop.submit(*arguments)),
        (JournalThread, "__init__", lambda _: None),
        (JournalThread, "submit", lambda *arguments: loop.submit(*arguments)),
        (JournalThread, "close", lambda _: None),
        (asyncio, "to_thread", to_simulated_thread),
        (time, "monotonic", loop.time),
        (time, "time", lambda: _BEGINNING + loop.time()),
        (secrets, "token_hex", lambda size: random.randbytes(size).hex()),
        (secrets, "randbits", random.getrandbits),
    ]
    with contextlib.closing(loop), contextlib.ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(mock.patch.object(*replacement))
        yield loop
