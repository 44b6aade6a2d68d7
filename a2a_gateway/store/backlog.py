"""The write backlog counts each caller's queued bytes, so that one caller's flood makes only that caller wait."""

import asyncio
from contextvars import ContextVar
from typing import NamedTuple

from a2a_gateway.store.usage import adjust

WRITING_FOR = ContextVar("writing_for", default="")
"""The caller whose rows the current task appends. It is empty for the gateway's own rows."""
SMALL_WRITE_BYTES = 64 * 1024
"""A call that writes no more than this never waits for what other callers have queued."""


class _Waiter(NamedTuple):
    """A call that waits for room."""

    caller: str
    size: int
    admitted: asyncio.Future[None]


class WriteBacklog:
    """The backlog counts the bytes of the rows that are reserved, queued, or not yet applied to DuckDB.

    A caller's share is a quarter of the limit. It may pass that by one write, so that a write of any size gets a turn.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.bytes, self.reserved_bytes = limit, 0, 0
        self._queued: dict[str, int] = {}
        self._reserved: dict[str, int] = {}
        """Each caller's part of `bytes`, and of `reserved_bytes`."""
        self._waiters: list[_Waiter] = []

    def is_full_for(self, caller: str) -> bool:
        """Whether to refuse this caller. The total leaves out the largest caller, who cannot fill it for others."""
        if self.bytes <= self.limit:
            return False
        largest = max(self._queued.values(), default=0)
        return self._queued.get(caller, 0) > self.limit or self.bytes - largest > self.limit

    def add(self, caller: str, weight: int) -> None:
        self.bytes += weight
        if caller:
            self._queued[caller] = self._queued.get(caller, 0) + weight

    def remove(self, caller: str, weight: int) -> None:
        """Stop counting rows that have left the queue. Call `admit_waiters` afterwards."""
        self.bytes -= weight
        if caller:
            adjust(self._queued, caller, -weight)

    def try_reserve(self, caller: str, size: int) -> bool:
        if self._queued.get(caller, 0) + (reserved := self._reserved.get(caller, 0)) > self.limit // 4:
            return False
        if size > SMALL_WRITE_BYTES and self.bytes + self.reserved_bytes - self._largest_claim() > self.limit // 2:
            return False
        if size:
            self.reserved_bytes += size
            self._reserved[caller] = reserved + size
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
        adjust(self._reserved, caller, -size)
        if self._waiters:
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

    def _largest_claim(self) -> int:
        """Return the most that one caller has queued and reserved."""
        with_reserved = (size + self._queued.get(caller, 0) for caller, size in self._reserved.items())
        return max((0, *self._queued.values(), *with_reserved))
