"""The writer queues rows, and sends them to the journal in batches. All state here belongs to the event loop.

embedded_writer.py appends to the journal's files, and postgres/writer.py to a journal that replicas share.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import Context
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from a2a_gateway.errors import Reason, Refusal, StoreDamaged
from a2a_gateway.store.backlog import WRITING_FOR, WriteBacklog
from a2a_gateway.store.database import ApplyProgress
from a2a_gateway.store.errors import unavailable
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.replicas import LockRequest, ReplicaSet
from a2a_gateway.store.tables import Row, lookup_for, number_rows
from a2a_gateway.store.usage import StorageTotals, UsageChange

log = logging.getLogger(__name__)

ROW_OVERHEAD_BYTES = 256

_rows_of, _charge_of, _weight_of = attrgetter("rows"), attrgetter("charge"), attrgetter("weight")
_caller_and_weight_of, _lookup_of = attrgetter("caller", "weight"), attrgetter("lookup")


class QueuedWrite(msgspec.Struct):
    """A queued write is one atomic group of rows that waits for the next frame."""

    rows: Sequence[Row]
    weight: int
    durable: asyncio.Future[None]
    afterwards: Callable[[int], None] | None
    caller: str
    charge: UsageChange | None
    locks: Sequence[LockRequest]
    """The locks among replicas that the write depends on."""


class UnappliedFrame(msgspec.Struct):
    """An unapplied frame is durable in the journal, and stays in memory until DuckDB and the key index have it."""

    frame: JournalFrame
    keyed_rows: dict[bytes, Row]
    weight: int
    weights: list[tuple[str, int]]
    """Each write's caller, and its part of `weight`."""


class NumberedBatch(msgspec.Struct):
    """A numbered batch is the next frame, with what changes in memory once that frame is durable."""

    unapplied: UnappliedFrame
    positions: dict[str, int]
    totals: list[Row]


class StoreWriter(ABC):
    """The writer is the store's only source of frames. It also answers for rows until the key index has them."""

    def __init__(self, progress: ApplyProgress, queue_bytes: int, replicas: ReplicaSet) -> None:
        self.sequence = progress.sequence
        """The last frame acknowledged."""
        self.unapplied: list[UnappliedFrame] = []
        """The frames that are acknowledged and not yet in DuckDB and the key index."""
        self.newest_unapplied: dict[bytes, Row] = {}
        self.backlog, self.usage, self.replicas = WriteBacklog(queue_bytes), StorageTotals(), replicas
        self.failure: str | None = None
        self.on_backlog: Callable[[], None] = lambda: None
        self.on_outdated: Callable[[StoreDamaged], None] = lambda _: None
        """Called if only a restart can bring this process up to date with the journal."""
        self.trackers: dict[str, list[Callable[[Any], None]]] = {}
        """By table, what takes each keyed row as it becomes durable, whichever replica wrote it."""
        self._epoch, self._format, self._positions = progress.epoch, progress.format, progress.positions
        self._queue: list[QueuedWrite] = []
        self._loop = asyncio.get_running_loop()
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
        locks: Sequence[LockRequest] = (),
    ) -> asyncio.Future[None]:
        """Queue rows as one atomic write, and return a future that resolves when they are durable.

        Cancelling the future stops neither the write nor `afterwards`, which gets the rows' size once they have landed
        or failed. The rows of a call that was `admitted` are taken even when the queue is full: new calls are being
        turned away by then, and refusing these rows would lose what an agent has already done.
        """
        if self._closed_because:
            raise unavailable(self._closed_because)
        caller, backlog = WRITING_FOR.get(), self.backlog
        if not admitted and backlog.is_full_for(caller):
            raise Refusal(Reason.STORE_OVERLOADED, "The gateway's store is overloaded.", retry_after=1)
        for row in rows:
            if row.KEY:
                row.lookup = lookup_for(row)
        weight = len(msgspec.msgpack.encode(rows)) + ROW_OVERHEAD_BYTES * len(rows)
        backlog.add(caller, weight)
        if charge:
            self.usage.hold(charge)
        durable = self._loop.create_future()
        self._enqueue(QueuedWrite(rows, weight, durable, afterwards, caller, charge, locks))
        return durable

    def forget(self, applied_sequence: int) -> None:
        """Drop the frames up to this one from memory, since DuckDB and the key index now answer for them."""
        applied = [batch for batch in self.unapplied if batch.frame.sequence <= applied_sequence]
        del self.unapplied[: len(applied)]
        self.newest_unapplied = {}
        for batch in self.unapplied:
            self.newest_unapplied |= batch.keyed_rows
        weights = defaultdict[str, int](int)
        for batch in applied:
            for caller, weight in batch.weights:
                weights[caller] += weight
        for caller, weight in weights.items():
            self.backlog.remove(caller, weight)
        self.backlog.admit_waiters()

    def refuse_more(self, cause: str) -> None:
        self._closed_because = cause

    def give_up(self, error: StoreDamaged) -> None:
        """Refuse every further call, and end the process, since only a new start can bring it up to date."""
        if not self._closed_because:
            self.refuse_more(str(error))
            self.on_outdated(error)

    @abstractmethod
    async def save_frames(self) -> None:
        """Return once the files in data/journal/ have every frame that was acknowledged before this call."""

    @abstractmethod
    async def end_segment(self) -> list[Path]:
        """End the journal's current file, and return the files that will never be appended to again."""

    @abstractmethod
    async def close(self) -> None:
        """Refuse new writes, and return once the queued ones have landed or failed."""

    @abstractmethod
    def _enqueue(self, write: QueuedWrite) -> None:
        """Add a write to the queue, and see that a frame takes it."""

    def _number(self, writes: Sequence[QueuedWrite]) -> NumberedBatch:
        # Totals are made here and not in `append`, because a total is right only if every earlier frame has landed.
        totals = self.usage.rows_for(charges) if (charges := [*filter(None, map(_charge_of, writes))]) else []
        rows: list[Row] = [*chain.from_iterable(map(_rows_of, writes)), *totals]
        positions = number_rows(rows, self._positions)
        frame = JournalFrame.of(self._epoch, self.sequence + 1, rows, self._format)
        keyed = [*filter(_lookup_of, rows)]
        keyed_rows = dict(zip(map(_lookup_of, keyed), keyed, strict=True))
        weight, weights = sum(map(_weight_of, writes)), [*map(_caller_and_weight_of, writes)]
        return NumberedBatch(UnappliedFrame(frame, keyed_rows, weight, weights), positions, totals)

    def _note_durable(self, batch: NumberedBatch) -> None:
        unapplied, trackers = batch.unapplied, self.trackers
        self.sequence, self._positions = unapplied.frame.sequence, batch.positions
        self.newest_unapplied |= unapplied.keyed_rows
        self.unapplied.append(unapplied)
        if batch.totals:
            self.usage.apply(batch.totals)
        for row in unapplied.keyed_rows.values():
            if row.TABLE in trackers:
                for note in trackers[row.TABLE]:
                    note(row)
        if self.backlog.bytes > self.backlog.limit // 8:
            self.on_backlog()

    def _note_failure(self, cause: object) -> str:
        if self.failure is None:
            log.error("the journal cannot be written, so every call is refused: %s", cause)
        self.failure = f"the journal cannot be written: {cause}"
        return self.failure

    def _answer(self, writes: Sequence[QueuedWrite], refusal: Callable[[], Refusal] | None = None) -> None:
        """Tell the writes' callers that they are durable, or give each a refusal."""
        if refusal:
            for write in writes:
                self.backlog.remove(write.caller, write.weight)
            self.backlog.admit_waiters()
        for write in writes:
            if write.charge:
                self.usage.release(write.charge)
            for lock in write.locks:
                lock.release()
            if write.afterwards:
                write.afterwards(write.weight - ROW_OVERHEAD_BYTES * len(write.rows))
            durable = write.durable
            if durable.cancelled():
                continue
            if refusal:
                durable.set_exception(refusal())
            else:
                durable.set_result(None)
