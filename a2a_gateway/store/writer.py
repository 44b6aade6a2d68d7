"""The single writer: rows go to the journal in batches, each under one sync.

All state here belongs to the event loop. The thread only carries out what it is handed.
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
    rows: Sequence[Row]
    weight: int
    durable: asyncio.Future[None]
    afterwards: Callable[[int], None] | None
    caller: str
    charge: UsageChange | None
    growth: int


class UnappliedFrame(NamedTuple):
    frame: JournalFrame
    keyed_rows: dict[bytes, Row]
    weight: int
    weights: Counter[str]
    """By caller."""


class StoreWriter:
    def __init__(self, journal: Journal, progress: ApplyProgress, queue_bytes: int) -> None:
        self.sequence = progress.sequence
        """The last frame acknowledged."""
        self.unapplied: list[UnappliedFrame] = []
        """What is acknowledged and not yet in DuckDB."""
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
        self._context = Context()  # It serves every call, so what it logs must not bear the id of one.
        self._closed_because: str | None = None

    @property
    def backlog_bytes(self) -> int:
        """The weight of the unfolded rows, and of the ones waiting for the journal."""
        return self.backlog.bytes

    def append(
        self,
        rows: Sequence[Row],
        *,
        admitted: bool,
        afterwards: Callable[[int], None] | None = None,
        charge: UsageChange | None = None,
    ) -> asyncio.Future[None]:
        """Queue rows as one atomic unit. The future resolves when they are durable.

        Cancelling it stops neither them nor `afterwards`, which is given their size once they have landed or failed.
        The rows of a call that was `admitted` are taken even when the queue is full: new calls are
        being turned away by then, and refusing these would lose what an agent has already done.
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
            unit := _QueuedWrite(rows, weight, self._loop.create_future(), afterwards, caller, charge, growth)
        )
        if self._idle.is_set():
            self._idle.clear()
            self._loop.call_soon(self._begin_frame, context=self._context)
        return unit.durable

    def forget(self, folded_sequence: int) -> None:
        """DuckDB now answers for the frames up to this one."""
        folded = [batch for batch in self.unapplied if batch.frame.sequence <= folded_sequence]
        del self.unapplied[: len(folded)]
        for batch in folded:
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
        """By callbacks, since a task would cost every call two more turns of a busy loop."""
        units, self._queue = self._queue, []
        try:
            # Here and not in `append`, because a total is right only if every earlier frame has landed.
            totals = self.usage.rows_for(charges) if (charges := [u.charge for u in units if u.charge]) else []
            rows, weights = [row for unit in units for row in unit.rows] + totals, Counter[str]()
            for unit in units:
                weights[unit.caller] += unit.weight
            positions = number_rows(rows, self._positions)
            frame = JournalFrame.of(self._epoch, self.sequence + 1, rows, self._format)
            batch = UnappliedFrame(frame, {row.lookup: row for row in rows if row.lookup}, weights.total(), weights)
            self._thread.submit(self._write, units, batch, positions, totals)
        except Exception as error:
            self._fail(units, error)

    def _write(
        self, units: list[_QueuedWrite], batch: UnappliedFrame, positions: dict[str, int], totals: list[Row]
    ) -> None:
        try:
            self._journal.append(batch.frame)
        except Exception as error:
            self._loop.call_soon_threadsafe(self._fail, units, error, context=self._context)
        else:
            self._loop.call_soon_threadsafe(self._acknowledge, units, batch, positions, totals, context=self._context)

    def _acknowledge(
        self, units: list[_QueuedWrite], batch: UnappliedFrame, positions: dict[str, int], totals: list[Row]
    ) -> None:
        self.sequence, self._positions, self.failure = batch.frame.sequence, positions, None
        self.newest_unapplied |= batch.keyed_rows
        self.unapplied.append(batch)
        self.usage.apply(totals)
        if self.backlog.bytes > self.backlog.limit // 8:
            self.on_backlog()
        self._end_frame(units)

    def _fail(self, units: list[_QueuedWrite], error: Exception) -> None:
        for unit in units:
            self.backlog.remove(unit.caller, unit.weight)
        self.backlog.admit_waiters()
        if self.failure is None:
            log.error("the journal cannot be written, so every call is refused: %s", error)
        self.failure = f"the journal cannot be written: {error}"
        self._end_frame(units)

    def _end_frame(self, units: list[_QueuedWrite]) -> None:
        for rows, weight, durable, afterwards, _, charge, growth in units:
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
