"""Check, then write, with nobody in between."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import Self

from a2a_gateway.store.tables import Row
from a2a_gateway.store.writer import Writer


class KeyLocks:
    """A lock for each key that is in use, and none for the others."""

    def __init__(self) -> None:
        self._locks: dict[bytes, asyncio.Lock] = {}
        self._users: Counter[bytes] = Counter()

    async def acquire(self, key: bytes) -> None:
        self._users[key] += 1
        try:
            await self._locks.setdefault(key, asyncio.Lock()).acquire()
        except asyncio.CancelledError:
            self._leave(key)
            raise

    def release(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self._locks[key].release()
            self._leave(key)

    def _leave(self, key: bytes) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key], self._locks[key]


class Transaction:
    """Rows that become durable together or not at all. It can be committed more than once."""

    def __init__(self, writer: Writer, locks: KeyLocks) -> None:
        self._writer, self._locks = writer, locks
        self._rows: list[Row] = []
        self._held: list[bytes] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()

    def abandon(self) -> None:
        """Drop what has not been committed."""
        self._locks.release(self._held)
        self._rows, self._held = [], []

    async def lock(self, lookups: Iterable[bytes]) -> None:
        """Hold these keys until the next commit is durable.

        They are taken in order, so two calls cannot deadlock. Whoever locks twice before a commit must keep each
        kind of key to one of the two steps.
        """
        for key in sorted(set(lookups)):
            await self._locks.acquire(key)
            self._held.append(key)

    def add(self, row: Row) -> None:
        self._rows.append(row)

    async def commit(self, *, admitted: bool = True) -> None:
        if not self._rows:
            self.abandon()
            return
        durable = self._writer.append(self._rows, admitted=admitted)
        held, self._rows, self._held = self._held, [], []
        # Even if this task is cancelled the rows will land, and the next holder must see them.
        durable.add_done_callback(lambda _: self._locks.release(held))
        await asyncio.shield(durable)
