"""A transaction locks keys, so that a call can check rows and then write with no other writer in between."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Self

from a2a_gateway.store.replicas import LockRequest
from a2a_gateway.store.tables import Row
from a2a_gateway.store.usage import MeteredRow, QuotaHolder, UsageChange
from a2a_gateway.store.writer import StoreWriter


class KeyLocks:
    """The key locks are the keys that transactions hold, each with its waiters in order."""

    def __init__(self) -> None:
        self._held: set[bytes] = set()
        self._waiting: dict[bytes, list[asyncio.Future[None]]] = {}

    def try_acquire(self, keys: Collection[bytes]) -> bool:
        """Take all of the keys if all are free, and otherwise none."""
        if are_free := self._held.isdisjoint(keys):
            self._held.update(keys)
        return are_free

    async def acquire(self, key: bytes) -> None:
        if self.try_acquire([key]):
            return
        self._waiting.setdefault(key, []).append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It had just been handed the key.
                self.release([key])
            raise

    def release(self, keys: Collection[bytes]) -> None:
        self._held.difference_update(keys)
        for key in filter(self._waiting.__contains__, keys):
            waiting = self._waiting[key]
            while waiting and waiting[0].cancelled():
                del waiting[0]
            if waiting:
                self._held.add(key)
                waiting.pop(0).set_result(None)
            else:
                del self._waiting[key]


class Transaction:
    """A transaction collects rows that become durable together or not at all. It can be committed more than once."""

    __slots__ = ("_deltas", "_held", "_holder", "_locks", "_rows", "_writer", "payer", "requests", "written_bytes")

    def __init__(self, writer: StoreWriter, locks: KeyLocks) -> None:
        self._writer, self._locks = writer, locks
        self._rows: list[Row] = []
        self._held: list[bytes] = []
        self.requests: list[LockRequest] = []
        """The same keys as the other replicas know them."""
        self._deltas: dict[tuple[str, str], int] = {}
        self.payer: Callable[[], QuotaHolder] | None = None
        """Returns the caller whose quota applies. Without a payer, the transaction's writes are not counted."""
        self._holder: QuotaHolder | None = None
        self.written_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()

    def abandon(self) -> None:
        """Drop what has not been committed."""
        if self._held or self._rows or self._deltas:
            self._locks.release(self._held)
            self._clear()

    async def lock(self, lookups: Iterable[bytes]) -> None:
        """Hold these keys, against every replica, until the next commit is durable.

        The keys are taken in order, so two calls cannot deadlock. A call that locks twice before a commit must keep
        each kind of key to one of the two steps.
        """
        if self._locks.try_acquire(keys := sorted(set(lookups))):
            self._held += keys
        else:
            for key in keys:
                await self._locks.acquire(key)
                self._held.append(key)
        if keys and (request := self._writer.replicas.lock(keys)):
            self.requests.append(request)
            await request.granted

    def add(self, row: Row, *, replaces: MeteredRow | None = None) -> None:
        """Add a row. `replaces` is the live value that it ends, whose owner gets the quota back; hold its lock."""
        self._rows.append(row)
        if isinstance(row, MeteredRow):
            self.meter(row.metered_to(), row.TABLE, row.metered_bytes())
        if replaces:
            self.meter(replaces.metered_to(), replaces.TABLE, -replaces.metered_bytes())

    def contains(self, row_type: type[Row]) -> bool:
        """Return whether a row of this type has been added and is not committed yet."""
        return any(isinstance(row, row_type) for row in self._rows)

    def meter(self, uid: str, table: str, delta: int) -> None:
        """Count a change in the bytes that an owner has in a table."""
        if uid and delta:
            self._deltas[uid, table] = self._deltas.get((uid, table), 0) + delta

    def require_quota(self) -> UsageChange | None:
        """Raise Refusal if the rows would pass the payer's quota. The answer holds until the next await."""
        if not (self._deltas and self.payer):
            return None
        self._holder = self._holder or self.payer()
        return self._writer.usage.charge(self._deltas, self._holder)

    async def commit(self, *, admitted: bool = True) -> None:
        if not self._rows:
            self.abandon()
            return
        # Even if this task is cancelled the rows will land, and the next holder must see them.
        landed = partial(self._landed, self._held)
        durable = self._writer.append(
            self._rows, admitted=admitted, afterwards=landed, charge=self.require_quota(), locks=self.requests
        )
        self._clear()
        await durable

    def _clear(self) -> None:
        for request in self.requests:
            request.release()
        self._rows, self._held, self._deltas, self.requests, self._holder = [], [], {}, [], None

    def _landed(self, held: list[bytes], size: int) -> None:
        if held:
            self._locks.release(held)
        self.written_bytes += size
