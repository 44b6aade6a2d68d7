"""The single writer: rows go to the journal in batches, and from there into DuckDB.

All state here belongs to the event loop. The two threads only carry out what they are handed.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import duckdb

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.store.database import Database, Progress
from a2a_gateway.store.frames import Frame
from a2a_gateway.store.journal import Journal
from a2a_gateway.store.tables import Row, lookup_of

log = logging.getLogger(__name__)
T = TypeVar("T")

FOLD_SECONDS = 0.5  # A DuckDB commit costs several journal syncs, so each takes in many frames.
_ROW_OVERHEAD_BYTES = 256


def unavailable(cause: str) -> Refusal:
    return Refusal(Reason.STORE_UNAVAILABLE, "The gateway's store is unavailable.", cause=cause, retry_after=5)


class Writer:
    def __init__(self, journal: Journal, database: Database, progress: Progress, queue_bytes: int) -> None:
        self.database = database
        self.folded = progress
        self.sequence = progress.sequence
        """The last frame acknowledged."""
        self.unfolded: dict[bytes, Row] = {}
        """The newest acknowledged row of each key that DuckDB does not have yet."""
        self.backlog_bytes = 0
        self.journal_failure: str | None = None
        self.database_failure: str | None = None
        self._journal, self._queue_bytes = journal, queue_bytes
        self._positions = dict(progress.positions)
        self._to_journal: list[tuple[Sequence[Row], asyncio.Future[None]]] = []
        self._to_fold: list[tuple[Frame, list[Row]]] = []
        self._journal_thread = ThreadPoolExecutor(1, "journal")
        self._database_thread = ThreadPoolExecutor(1, "database")
        self._journalling: asyncio.Task[None] | None = None
        self._folding = asyncio.Lock()
        self._fold_is_due = asyncio.Event()
        self._closed = False
        self._folder = asyncio.create_task(self._fold_regularly())

    def append(self, rows: Sequence[Row], *, admitted: bool) -> asyncio.Future[None]:
        """Queue rows as one atomic unit. The future resolves when they are durable.

        The rows of a call that was `admitted` are taken even when the queue is full: new calls are
        being turned away by then, and refusing these would lose what an agent has already done.
        """
        if self._closed:
            raise unavailable("the store is closed")
        if self.backlog_bytes > self._queue_bytes and not admitted:
            raise Refusal(Reason.STORE_OVERLOADED, "The gateway's store is overloaded.", retry_after=1)
        for row in rows:
            if row.KEY:
                row.lookup = lookup_of(type(row), *(getattr(row, column) for column in row.KEY))
        durable = asyncio.get_running_loop().create_future()
        # Marks a failure as seen, for a caller that has left by then.
        durable.add_done_callback(asyncio.Future.exception)
        self.backlog_bytes += _weight(rows)
        self._to_journal.append((rows, durable))
        if self._journalling is None or self._journalling.done():
            self._journalling = asyncio.create_task(self._journal_queued_rows())
        return durable

    async def catch_up(self) -> None:
        """Return once DuckDB holds everything that was acknowledged before this call."""
        wanted = self.sequence
        if self.folded.sequence < wanted:
            await asyncio.shield(self._fold())
        if self.folded.sequence < wanted:
            raise unavailable(self.database_failure or "DuckDB is behind")

    async def on_database_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._database_thread, work)

    async def close(self) -> None:
        self._closed = True
        self._fold_is_due.set()
        await self._folder
        if self._journalling:
            await self._journalling
        await self._fold()
        self._journal_thread.shutdown()
        self._database_thread.shutdown()

    async def _journal_queued_rows(self) -> None:
        while self._to_journal:
            batch, self._to_journal = self._to_journal, []
            rows = [row for unit, _ in batch for row in unit]
            try:
                await self._write_frame(rows)
            except Exception as error:
                self.backlog_bytes -= _weight(rows)
                if self.journal_failure is None:
                    log.error("the journal cannot be written, so every call is refused: %s", error)
                self.journal_failure = f"the journal cannot be written: {error}"
                for _, durable in batch:
                    durable.set_exception(unavailable(self.journal_failure))
            else:
                self.journal_failure = None
                for _, durable in batch:
                    durable.set_result(None)

    async def _write_frame(self, rows: list[Row]) -> None:
        positions = dict(self._positions)
        for row in rows:
            row.position = positions.get(row.TABLE, 0)
            positions[row.TABLE] = row.position + 1
        frame = Frame.of(self.folded.epoch, self.sequence + 1, rows)
        await asyncio.get_running_loop().run_in_executor(self._journal_thread, self._journal.append, frame)
        self.sequence, self._positions = frame.sequence, positions
        self.unfolded.update((row.lookup, row) for row in rows if row.lookup)
        self._to_fold.append((frame, rows))
        if self.backlog_bytes > self._queue_bytes // 4:
            self._fold_is_due.set()

    async def _fold_regularly(self) -> None:
        while not self._closed:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._fold_is_due.wait(), FOLD_SECONDS)
            self._fold_is_due.clear()
            await self._fold()

    async def _fold(self) -> None:
        async with self._folding:
            batch = list(self._to_fold)
            if not batch:
                return
            frames = [frame for frame, _ in batch]
            try:
                self.folded = await self.on_database_thread(lambda: self.database.fold(frames, self.folded))
            except duckdb.Error as error:
                if self.database_failure is None:
                    log.error("DuckDB cannot be written; rows wait in the journal: %s", type(error).__name__)
                self.database_failure = f"DuckDB cannot be written: {type(error).__name__}"
                return
            self.database_failure = None
            del self._to_fold[: len(batch)]
            for _, rows in batch:
                self.backlog_bytes -= _weight(rows)
                for row in rows:
                    if row.lookup and self.unfolded.get(row.lookup) is row:
                        del self.unfolded[row.lookup]


def _weight(rows: Sequence[Row]) -> int:
    values = (getattr(row, column) for row in rows for column in row.__struct_fields__)
    return _ROW_OVERHEAD_BYTES * len(rows) + sum(len(value) for value in values if isinstance(value, bytes | str))
