"""Each caller gets a share of the threads and of the event loop, so that its heavy work delays only itself."""

import asyncio
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec

from a2a_gateway._lib.cancellation import CancelSignal

P = ParamSpec("P")
T = TypeVar("T")


class CallerShare(msgspec.Struct, frozen=True, gc=False):
    """A share names the party that work is counted against."""

    caller: str | None = None
    """The caller, or None for the gateway's own work."""
    is_for_reads: bool = False
    """Whether this is the caller's share for read-only calls.

    Its other work can hold locks that other callers wait for, and so must not queue behind its reads.
    """


GATEWAY_SHARE = CallerShare()
SHARE = ContextVar("share", default=GATEWAY_SHARE)
"""The share of the current task."""


@contextmanager
def counted_against(share: CallerShare) -> Iterator[None]:
    token = SHARE.set(share)
    try:
        yield
    finally:
        SHARE.reset(token)


class _Job(Future[Any]):
    """A future whose cancellation also reaches work that has begun."""

    def __init__(self) -> None:
        super().__init__()
        self._cancellation = CancelSignal()

    def run(self, work: Callable[[], object]) -> None:
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(self._cancellation.run(work))
            except BaseException as error:
                self.set_exception(error)
                del self, work  # The error's traceback has this frame, and the cycle would keep a large message.

    def cancel(self) -> bool:
        self._cancellation.cancel()
        return super().cancel()


class FairExecutor(ThreadPoolExecutor):
    """A pool of threads in which the shares take turns, and none runs more than `threads_each` jobs at once.

    When the task that awaits a job is cancelled, the job is dropped from the queue, or else told to stop.
    """

    def __init__(self, name: str, *, threads: int, threads_each: int) -> None:
        super().__init__(threads, name)
        self._threads_each, self._lock = threads_each, threading.Lock()
        self._running = Counter[CallerShare]()
        self._waiting: OrderedDict[CallerShare, OrderedDict[_Job, Callable[[], object]]] = OrderedDict()
        """The share that has waited longest for a turn is first."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        share, job = SHARE.get(), _Job()
        job.add_done_callback(partial(self._drop, share))
        with self._lock:
            if self._running[share] < self._threads_each:  # Otherwise one of its own threads will come to it.
                super().submit(self._work)
            self._waiting.setdefault(share, OrderedDict())[job] = partial(work, *args, **kwargs)
        return job

    def _drop(self, share: CallerShare, job: Future[Any]) -> None:
        with self._lock:
            if (jobs := self._waiting.get(share)) and jobs.pop(cast(_Job, job), None) and not jobs:
                del self._waiting[share]

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._lock:
            share = next((each for each in self._waiting if self._running[each] < self._threads_each), None)
            if share is None:
                return False
            job, work = self._waiting[share].popitem(last=False)
            if not self._waiting[share]:
                del self._waiting[share]
            self._running[share] += 1
            self._send_to_the_back(share)
        job.run(work)
        del job, work
        with self._lock:
            self._running -= Counter([share])
            self._send_to_the_back(share)
        return True

    def _send_to_the_back(self, share: CallerShare) -> None:
        if share in self._waiting:
            self._waiting.move_to_end(share)


_locks: WeakValueDictionary[tuple[CallerShare, Hashable], asyncio.Lock] = WeakValueDictionary()


def share_lock(resource: Hashable) -> asyncio.Lock:
    """Return the lock to hold while using a resource that callers queue for. Each share gets one place in the queue."""
    return _locks.setdefault((SHARE.get(), resource), asyncio.Lock())


async def let_others_run() -> None:
    """Pause long work on the event loop. However many tasks a share has here, one goes on in each pass of the loop."""
    async with share_lock(asyncio.get_running_loop()):
        await asyncio.sleep(0)
