"""The writer sends rows to the journal in batches, each under one sync.

All state here belongs to the event loop. The journal's thread only writes the frames that it receives.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from pathlib import Path
from typing import NamedTuple

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.store.backlog import WRITING_FOR, WriteBacklog
from a2a_gateway.store.database import ApplyProgress
from a2a_gateway.store.errors import unavailable
from a2a_gateway.store.journal.files import Journal
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.tables import Row, lookup_for, number_rows
from a2a_gateway.store.usage import StorageTotals, UsageChange

log = logging.getLogger(__name__)

_ROW_OVERHEAD_BYTES = 256


class _QueuedWrite(NamedTuple):
    """A queued write is one atomic group of rows that waits for the next frame."""

    rows: Sequence[Row]
    weight: int
    durable: asyncio.Future[None]
    afterwards: Callable[[int], None] | None
    caller: str
    charge: UsageChange | None
    growth: int


class UnappliedFrame(NamedTuple):
    """An unapplied frame is durable in the journal, and stays in memory until DuckDB and the key index have it."""

    frame: JournalFrame
    keyed_rows: dict[bytes, Row]
    weight: int
    weights: Counter[str]
    """Each caller's part of `weight`."""


class StoreWriter:
    """The writer is the store's only source of frames. It also answers for rows until the key index has them."""

    def __init__(self, journal: Journal, progress: ApplyProgress, queue_bytes: int) -> None:
        self.sequence = progress.sequence
        """The last frame acknowledged."""
        self.unapplied: list[UnappliedFrame] = []
        """The frames that are acknowledged and not yet in DuckDB and the key index."""
        self.newest_unapplied: dict[bytes, Row] = {}
        self.backlog, self.usage = WriteBacklog(queue_bytes), StorageTotals()
        self.failure: str | None = None
        self.on_backlog: Callable[[], None] = lambda: None
        self._journal = journal
        self._epoch, self._format, self._positions = progress.epoch, progress.format, progress.positions
        self._queue: list[_QueuedWrite] = []
        self._thread = ThreadPoolExecutor(1, "journal")
        self._loop, self._idle = asyncio.get_running_loop(), asyncio.Event()
        self._idle.set()
        self._context = Context()  # The writer serves every call, so its log lines carry no call's id.
        self._closed_because: str | None = None

    @property
    def backlog_bytes(self) -> int:
        """The bytes of the rows that wait for the journal, or are not yet applied."""
        return self.backlog.bytes

    def append(
        self,
        rows: Sequence[Row],
        *,
        admitted: bool,
        afterwards: Callable[[int], None] | None = None,
        charge: UsageChange | None = None,
    ) -> asyncio.Future[None]:
        """Queue rows as one atomic write, and return a future that resolves when they are durable.

        Cancelling the future stops neither the write nor `afterwards`, which gets the rows' size once they have landed
        or failed. The rows of a call that was `admitted` are taken even when the queue is full: new calls are being
        turned away by then, and refusing these rows would lose what an agent has already done.
        """
        if self._closed_because:
            raise unavailable(self._closed_because)
        caller = WRITING_FOR.get()
        if not admitted and self.backlog.is_full_for(caller):
            raise Refusal(Reason.STORE_OVERLOADED, "The gateway's store is overloaded.", retry_after=1)
        for row in rows:
            if row.KEY:
                row.lookup = lookup_for(row)
        weight = len(msgspec.msgpack.encode(rows)) + _ROW_OVERHEAD_BYTES * len(rows)
        self.backlog.add(caller, weight)
        growth = self.usage.hold(charge) if charge else 0
        self._queue.append(
            write := _QueuedWrite(rows, weight, self._loop.create_future(), afterwards, caller, charge, growth)
        )
        if self._idle.is_set():
            self._idle.clear()
            self._loop.call_soon(self._begin_frame, context=self._context)
        return write.durable

    def forget(self, applied_sequence: int) -> None:
        """Drop the frames up to this one from memory, since DuckDB and the key index now answer for them."""
        applied = [batch for batch in self.unapplied if batch.frame.sequence <= applied_sequence]
        del self.unapplied[: len(applied)]
        for batch in applied:
            for caller, weight in batch.weights.items():
                self.backlog.remove(caller, weight)
            for lookup, row in batch.keyed_rows.items():
                if self.newest_unapplied.get(lookup) is row:
                    del self.newest_unapplied[lookup]
        self.backlog.admit_waiters()

    async def end_segment(self) -> list[Path]:
        return await self._loop.run_in_executor(self._thread, self._journal.end_segment)

    def refuse_more(self, cause: str) -> None:
        self._closed_because = cause

    async def close(self) -> None:
        self.refuse_more("the store is closed")
        await self._idle.wait()
        self._thread.shutdown()

    def _begin_frame(self) -> None:
        """Send the queued writes to the thread. It uses callbacks, as a task would cost each call two loop turns."""
        writes, self._queue = self._queue, []
        try:
            # Totals are made here and not in `append`, because a total is right only if every earlier frame has landed.
            totals = self.usage.rows_for(charges) if (charges := [u.charge for u in writes if u.charge]) else []
            rows, weights = [row for write in writes for row in write.rows] + totals, Counter[str]()
            for write in writes:
                weights[write.caller] += write.weight
            positions = number_rows(rows, self._positions)
            frame = JournalFrame.of(self._epoch, self.sequence + 1, rows, self._format)
            batch = UnappliedFrame(frame, {row.lookup: row for row in rows if row.lookup}, weights.total(), weights)
            self._thread.submit(self._write, writes, batch, positions, totals)
        except Exception as error:
            self._fail(writes, error)

    def _write(
        self, writes: list[_QueuedWrite], batch: UnappliedFrame, positions: dict[str, int], totals: list[Row]
    ) -> None:
        try:
            self._journal.append(batch.frame)
        except Exception as error:
            self._loop.call_soon_threadsafe(self._fail, writes, error, context=self._context)
        else:
            self._loop.call_soon_threadsafe(self._acknowledge, writes, batch, positions, totals, context=self._context)

    def _acknowledge(
        self, writes: list[_QueuedWrite], batch: UnappliedFrame, positions: dict[str, int], totals: list[Row]
    ) -> None:
        self.sequence, self._positions, self.failure = batch.frame.sequence, positions, None
        self.newest_unapplied |= batch.keyed_rows
        self.unapplied.append(batch)
        self.usage.apply(totals)
        if self.backlog.bytes > self.backlog.limit // 8:
            self.on_backlog()
        self._end_frame(writes)

    def _fail(self, writes: list[_QueuedWrite], error: Exception) -> None:
        for write in writes:
            self.backlog.remove(write.caller, write.weight)
        self.backlog.admit_waiters()
        if self.failure is None:
            log.error("the journal cannot be written, so every call is refused: %s", error)
        self.failure = f"the journal cannot be written: {error}"
        self._end_frame(writes)

    def _end_frame(self, writes: list[_QueuedWrite]) -> None:
        for rows, weight, durable, afterwards, _, charge, growth in writes:
            if charge and charge.payer and growth:
                self.usage.release(charge.payer.subject_uid, growth)
            if afterwards:
                afterwards(weight - _ROW_OVERHEAD_BYTES * len(rows))
            if durable.cancelled():
                continue
            if self.failure:
                durable.set_exception(unavailable(self.failure))
            else:
                durable.set_result(None)
        if self._queue:
            self._begin_frame()
        else:
            self._idle.set()
