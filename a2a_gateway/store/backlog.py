"""The rows on their way to DuckDB, counted by caller, so that one caller's flood makes only that caller wait."""

import asyncio
from collections import Counter
from contextvars import ContextVar
from typing import NamedTuple

from a2a_gateway.store.usage import adjust

WRITING_FOR = ContextVar("writing_for", default="")
"""The caller whose rows this task appends. Empty for the gateway's own."""
SMALL_WRITE_BYTES = 64 * 1024
"""A call that writes no more than this never waits for what other callers have queued."""


class _Waiter(NamedTuple):
    """A call that waits for room."""

    caller: str
    size: int
    admitted: asyncio.Future[None]


class WriteBacklog:
    """The weight of the rows that are queued or not yet folded, and of the writes that are about to be made.

    A caller's share is a quarter of the limit. It may pass that by one write, so that a write of any size gets a turn.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.bytes, self.reserved_bytes = limit, 0, 0
        self._queued = Counter[str]()
        self._claimed = Counter[str]()
        """Queued or reserved."""
        self._waiters: list[_Waiter] = []

    @property
    def waiting_calls(self) -> int:
        return len(self._waiters)

    def is_full_for(self, caller: str) -> bool:
        """The caller with the most is left out, so that it alone can never fill the queue for others."""
        if self.bytes <= self.limit:
            return False
        return self._queued[caller] > self.limit or self.bytes - _largest(self._queued) > self.limit

    def add(self, caller: str, weight: int) -> None:
        self.bytes += weight
        if caller:
            self._queued[caller] += weight
            self._claimed[caller] += weight

    def remove(self, caller: str, weight: int) -> None:
        """Call `admit_waiters` afterwards."""
        self.bytes -= weight
        if caller:
            adjust(self._queued, caller, -weight)
            adjust(self._claimed, caller, -weight)

    def try_reserve(self, caller: str, size: int) -> bool:
        if self._claimed[caller] > self.limit // 4:
            return False
        if size > SMALL_WRITE_BYTES and self.bytes + self.reserved_bytes - _largest(self._claimed) > self.limit // 2:
            return False
        if size:
            self.reserved_bytes += size
            self._claimed[caller] += size
        return True

    async def reserve(self, caller: str, size: int) -> None:
        """Wait for room, in the order of arrival."""
        if self.try_reserve(caller, size):
            return
        self._waiters.append(waiter := _Waiter(caller, size, asyncio.get_running_loop().create_future()))
        try:
            await waiter.admitted
        except asyncio.CancelledError:
            if not waiter.admitted.cancelled():  # It had just been given the room.
                self.release(caller, size)
            elif waiter in self._waiters:
                self._waiters.remove(waiter)
            raise

    def release(self, caller: str, size: int) -> None:
        self.reserved_bytes -= size
        adjust(self._claimed, caller, -size)
        self.admit_waiters()

    def admit_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.admitted.cancelled():
                continue
            if self.try_reserve(waiter.caller, waiter.size):
                waiter.admitted.set_result(None)
            else:
                self._waiters.append(waiter)


def _largest(by_caller: Counter[str]) -> int:
    return max(by_caller.values(), default=0)
