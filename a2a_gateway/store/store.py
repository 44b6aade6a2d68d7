"""`Store` is the interface that the rest of the gateway uses to read and write rows."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import filterfalse
from typing import Any, TypeVar

from a2a_gateway._lib.shares import FairExecutor, share_lock
from a2a_gateway.store.applier import JournalApplier
from a2a_gateway.store.database import Database
from a2a_gateway.store.key_index.key_index import KeyIndex
from a2a_gateway.store.recovery.rebuild import StoreRebuilder
from a2a_gateway.store.replicas import HELD_LOCKS
from a2a_gateway.store.shared_files import shared_files_of
from a2a_gateway.store.tables import Row, StoreEpochRow, lookup_of
from a2a_gateway.store.transaction import KeyLocks, Transaction
from a2a_gateway.store.writer import StoreWriter

R = TypeVar("R", bound=Row)
T = TypeVar("T")

_MOST_SCANS = 4
_BYTES_PER_SCAN = 64 * 2**20  # A query spills to disk, but only with this much memory to work in.


class Store:
    """The store appends and reads rows. Every read sees every acknowledged row, whether or not DuckDB has it yet."""

    epoch: StoreEpochRow

    def __init__(self, rebuilder: StoreRebuilder, writer: StoreWriter, applier: JournalApplier) -> None:
        self.folder, self.schema, self.settings = rebuilder.folder, rebuilder.schema, rebuilder.settings
        self.writer, self.applier, self.replicas = writer, applier, writer.replicas
        self.postgres, self.shared = rebuilder.postgres, shared_files_of(rebuilder)
        self._locks = KeyLocks()
        self.key_index = KeyIndex(self.folder.keys, self.schema.tables, writer, applier)
        scans = min(_MOST_SCANS, self.settings.memory_bytes // _BYTES_PER_SCAN)
        self._scans = FairExecutor("scan", threads=scans, threads_each=1)
        self.maintenance_lock = asyncio.Lock()
        """Snapshots, purges, retention, exports and checks hold this, as each needs the files to stay in place."""

    @property
    def failure(self) -> str | None:
        return self.writer.failure or self.applier.failure or next(iter(self.replicas.failures.values()), None)

    def transaction(self) -> Transaction:
        return Transaction(self.writer, self._locks)

    @asynccontextmanager
    async def exclusive(self, name: str) -> AsyncIterator[None]:
        """Run the block on one replica at a time, and in one task, with all that earlier holders wrote."""
        with self.transaction() as holder:
            await holder.lock([f"exclusive {name}".encode()])
            token = HELD_LOCKS.set((*HELD_LOCKS.get(), *holder.requests))
            try:
                yield
            finally:
                HELD_LOCKS.reset(token)

    async def mirror(
        self,
        row_type: type[R],
        note: Callable[[R], None],
        clauses: str,
        parameters: Sequence[Any] = (),
        *,
        own_too: bool = False,
    ) -> None:
        """Call `note` with the selected rows, and then with each row that another replica appends.

        A row that arrives meanwhile may be noted twice, in order. With `own_too`, which needs a table with a key, this
        process's rows are noted as well, so that memory follows the journal's order even if a writer is cancelled.
        """
        arrived: list[R] = []
        deliver: Callable[[R], None] = arrived.append
        if own_too:
            self.writer.trackers.setdefault(row_type.TABLE, []).append(lambda row: deliver(row))
        else:
            self.replicas.follow(row_type, lambda row: deliver(row))
        for row in (*await self.select(row_type, clauses, parameters), *arrived):
            note(row)
        deliver = note

    async def append(self, *rows: Row, admitted: bool = False) -> None:
        """Append rows that depend on no others, and return once they are durable."""
        await self.writer.append(rows, admitted=admitted)

    def audit_row(self, action: str, details: dict[str, Any]) -> Row:
        return self.schema.audit_row(action, details, self.epoch.id)

    async def latest(self, row_type: type[R], *key: str) -> R | None:
        """Return the newest row with this key."""
        return (await self.latest_of_each(row_type, [key]))[0]

    async def latest_of_each(self, row_type: type[R], keys: Sequence[Sequence[str]]) -> list[R | None]:
        return await self.look_up(row_type, [lookup_of(row_type, *key) for key in keys])

    async def look_up(
        self, row_type: type[R], lookups: Sequence[bytes], *, constant_time: bool = False, values: bool = True
    ) -> list[R | None]:
        """Return the newest row with each lookup, without waiting for the applier, a checkpoint or a snapshot.

        With `constant_time`, every key costs the same work, so that the time taken does not show which keys exist.
        Without `values`, a large value may have nothing but its length.
        """
        unapplied: dict[bytes, Any] = self.writer.newest_unapplied
        rows: list[R | None] = [*map(unapplied.get, lookups)]
        wanted = lookups if constant_time else [*filterfalse(unapplied.__contains__, lookups)]
        if not wanted:
            return rows
        stored = await self.key_index.newest(row_type, wanted, constant_time=constant_time, values=values)
        if not stored:
            return rows
        found = {row.lookup: row for row in stored}
        return [row or found.get(lookup) for row, lookup in zip(rows, lookups, strict=True)]

    async def select(self, row_type: type[R], clauses: str, parameters: Sequence[Any] = ()) -> list[R]:
        return await self.scan(lambda database: database.rows(row_type, clauses, parameters))

    async def scan(self, work: Callable[[Database], T]) -> T:
        """Run a caller's query in a thread, once DuckDB is up to date. `work` may be run more than once."""
        await self.applier.catch_up()
        # A share's next query begins once the event loop has dealt with the last one's rows. Otherwise large results
        # would come faster than the loop takes them, and leave it no time for other calls.
        async with share_lock(self._scans):
            return await self.applier.read(work, self._scans)

    async def long_scan(self, work: Callable[[Database], T]) -> T:
        """Run `work` as `scan` does, but outside the threads that serve callers' queries."""
        await self.applier.catch_up()
        return await self.applier.read(work, None)

    def close(self) -> None:
        self._scans.shutdown()
