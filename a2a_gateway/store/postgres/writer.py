"""A replica's writer keeps it in step with the journal in PostgreSQL, in one exchange after another.

A frame is appended only if it follows the journal's last. A replica that is behind keeps the turn, takes in the frames
that it missed, numbers its rows again, and appends them in its next exchange.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import psycopg

from a2a_gateway._lib import clock
from a2a_gateway.errors import GatewayError, Reason, Refusal, StoreDamaged
from a2a_gateway.store.database import ApplyProgress
from a2a_gateway.store.errors import unavailable
from a2a_gateway.store.journal.files import Journal
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.postgres.connection import connected, describe_error
from a2a_gateway.store.postgres.exchange import SILENT_SECONDS, ExchangeReply, ExchangeRequest, JournalSession
from a2a_gateway.store.postgres.frames import SharedFrame
from a2a_gateway.store.postgres.history import CopyOutdated, JournalRewound, frame_lost, require_same_history
from a2a_gateway.store.postgres.local_copy import JournalCopy, ReplicaMark, read_mark
from a2a_gateway.store.postgres.replicas import PostgresReplicas
from a2a_gateway.store.postgres.tables import read_frame
from a2a_gateway.store.postgres.target import PostgresTarget
from a2a_gateway.store.recovery.rebuild import StoreRebuilder
from a2a_gateway.store.replicas import HELD_LOCKS, LockRequest
from a2a_gateway.store.tables import Row
from a2a_gateway.store.usage import AccountRow, UsageRow
from a2a_gateway.store.writer import ROW_OVERHEAD_BYTES, NumberedBatch, QueuedWrite, StoreWriter, UnappliedFrame

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
"""How often a replica with no calls reads the others' frames."""
_FIRST_POLL_SECONDS = 0.001
_HEARTBEAT_SECONDS = 0.5
_RETRY_SECONDS = 0.2
_IN_DOUBT_SECONDS = 30  # Long enough for PostgreSQL to restart, and so to say whether it has a frame.
_READ_BYTES = 4 * 2**20
_TOTALS = (UsageRow.TABLE, AccountRow.TABLE)


class _SentFrame(NamedTuple):
    """A sent frame is on its way to PostgreSQL, or its answer was lost."""

    shared: SharedFrame
    batch: NumberedBatch
    writes: list[QueuedWrite]


class ReplicaWriter(StoreWriter):
    """The replica's writer appends its own frames, and takes in the others' as if it had written them."""

    replicas: PostgresReplicas

    def __init__(
        self, rebuilder: StoreRebuilder, target: PostgresTarget, journal: Journal, progress: ApplyProgress
    ) -> None:
        with connected(target) as connection:
            last = read_frame(connection, target, progress.sequence)
        self._seen = read_mark(rebuilder.folder)
        """The last frame that this replica saw before it started. A crash can leave the copy behind it."""
        self._require_as_seen(last)
        self._session = JournalSession(target)
        super().__init__(progress, rebuilder.settings.queue_bytes, PostgresReplicas(self._session.replica_id))
        self._has_caught_up = False
        self._key, self._copy = target.key, JournalCopy(rebuilder.folder, journal, progress.sequence)
        self._thread = ThreadPoolExecutor(1, "journal")
        self._row_types = {table.TABLE: table for table in rebuilder.schema.tables}
        self._last_id, self._written_at, self._head = last.id, last.written_at, progress.sequence
        self._sent: _SentFrame | None = None
        self._readers: list[asyncio.Future[None]] = []
        """The readers that the exchange in progress answers."""
        self._is_contended, self._published_at, self._error = False, 0.0, "PostgreSQL does not answer"
        self._must_append = False
        """Whether the last attempt to append failed. Reading then shows nothing, since a full disk can be read."""
        self._timer: asyncio.TimerHandle | None = None
        self._running = asyncio.create_task(self._run(), context=self._context)

    async def save_frames(self) -> None:
        frames, mark = [batch.frame for batch in self.unapplied], self._mark()
        await self._loop.run_in_executor(self._thread, self._copy.save, frames, mark)

    async def end_segment(self) -> list[Path]:
        await self.save_frames()
        return await self._loop.run_in_executor(self._thread, self._copy.journal.end_segment)

    async def close(self) -> None:
        self.refuse_more("the store is closed")
        self.replicas.has_work.set()
        await self._running
        self._refuse_waiting("the store is closed")
        await self._session.leave()

    def give_up(self, error: StoreDamaged) -> None:
        self._refuse_waiting(self._note_failure(error))
        super().give_up(error)

    def _enqueue(self, write: QueuedWrite) -> None:
        write.locks = [lock.share() for lock in (*write.locks, *HELD_LOCKS.get()) if lock.is_in_use]
        if self.failure:
            self._loop.call_soon(self._answer, [write], partial(unavailable, self.failure))
        else:
            self._queue.append(write)
            self.replicas.has_work.set()

    async def _run(self) -> None:
        while self._queue or (self._sent and self._sent.writes) or not self._closed_because:
            self._timer = self._timer or self._loop.call_later(1, self._note_no_progress, 1)
            try:
                await self._exchange()
            except Exception as error:
                await self._note_error(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await self._wait_for_work()
        self._note_progress()

    async def _wait_for_work(self) -> None:
        replicas, is_behind = self.replicas, self.sequence < self._head
        if is_behind and not self._room():
            await asyncio.sleep(_RETRY_SECONDS)
        elif not (
            is_behind or self._wants_to_append() or self._session.holds_turn or replicas.readers or self._closed_because
        ):
            replicas.has_work.clear()
            if not replicas.locks.is_changed:
                pause = min(max(replicas.locks.shortest_wait / 4, _FIRST_POLL_SECONDS), POLL_SECONDS)
                timer = self._loop.call_later(pause, replicas.has_work.set)
                await replicas.has_work.wait()
                timer.cancel()

    async def _exchange(self) -> None:
        session, replicas = self._session, self.replicas
        if is_new := not session.is_ready:
            await session.prepare()
            replicas.on_connect()
        self._readers, replicas.readers = self._readers + replicas.readers, []
        # After a lost answer nothing is sent until an exchange has shown whether that frame was appended.
        may_append = self._wants_to_append() and self.sequence >= self._head and not self._sent
        sent = self._next_frame() if may_append and (session.holds_turn or not self._is_contended) else None
        wants_turn = bool(sent or (may_append and self._wants_to_append()))
        locks, new_requests, now = None, list[LockRequest](), time.monotonic()
        if is_new or sent or replicas.locks.is_changed or now - self._published_at >= _HEARTBEAT_SECONDS:
            (locks, new_requests), self._published_at = replicas.locks.publish(), now
        new_id, content = (sent.id, sent.encode(self._key)) if sent else (None, None)
        takes_turn, mark, asked_at = wants_turn or bool(new_requests), self._mark(), clock.read_monotonic()
        reply = await session.exchange(
            ExchangeRequest(takes_turn, wants_turn, locks, mark.sequence, mark.frame_id, new_id, content, self._room())
        )
        clock.in_use().follow_database(reply.now, asked_at)
        require_same_history(mark, reply.epoch, reply.halted, reply.head, reply.id_at_known)
        self._take_in(reply, sent)
        if not reply.is_member:
            replicas.locks.lose_granted()
            return
        replicas.note_members(reply.others)
        is_current = self.sequence >= reply.head
        others = dict(zip(reply.others, reply.their_locks, strict=True))
        replicas.locks.advance(new_requests, others, is_current=is_current)
        if is_current and not self._must_append:
            self._resume()

    def _wants_to_append(self) -> bool:
        """After a failed append, a frame with no rows finds out whether the journal can be written again."""
        return bool(self._queue) or self._must_append

    def _next_frame(self) -> SharedFrame | None:
        writes, stale = list[QueuedWrite](), list[QueuedWrite]()
        for write in self._queue:
            (stale if any(lock.lost.is_set() for lock in write.locks) else writes).append(write)
        self._queue = []
        if stale:
            self._answer(stale, partial(unavailable, "this replica was out of touch, and lost its locks"))
        if not (writes or self._must_append):
            return None
        try:
            batch = self._number(writes)
        except Exception as error:
            self._answer(writes, partial(unavailable, f"the rows cannot be written: {error}"))
            raise
        self._sent = _SentFrame(SharedFrame.after(self._last_id, batch.unapplied.frame), batch, writes)
        return self._sent.shared

    def _take_in(self, reply: ExchangeReply, sent: SharedFrame | None) -> None:
        """Take in the frames of a reply, and settle the frame that was sent."""
        self._head = reply.head
        if sent and reply.is_appended:
            self._take_in_frame(sent)
        elif reply.frames or reply.holds_turn:  # While others write, a frame that is sent out of turn is wasted.
            self._is_contended = bool(reply.frames)
        for content in reply.frames:
            self._take_in_frame(SharedFrame.verified(content, self._key, self.sequence + 1))
        if self._sent and self.sequence >= min(reply.head, self._sent.shared.frame.sequence):
            self._queue[:0], self._sent = self._sent.writes, None
            if self.failure:
                self._refuse_waiting(self.failure)
        self._has_caught_up |= self.sequence >= reply.head
        if self._has_caught_up:  # An older frame may be from before `clock correct`.
            clock.in_use().follow_frame(self._written_at, is_alone=not reply.others)
        if self._must_append and self._room():
            return
        if reply.frames or self.sequence >= reply.head:
            self._note_progress()
        else:
            self._error = "this replica's DuckDB is too far behind the journal"

    def _take_in_frame(self, shared: SharedFrame) -> None:
        frame = shared.frame
        if shared.parent_id != self._last_id or frame.epoch != self._epoch:
            raise StoreDamaged(f"frame {frame.sequence} in PostgreSQL belongs to another history")
        self._require_as_seen(shared)
        if frame.format != self._format:
            raise CopyOutdated(f"the journal has format {frame.format} now, and this replica writes {self._format}")
        if self._sent and self._sent.shared.id == shared.id:
            (_, batch, writes), self._sent, self._must_append = self._sent, None, False
            self._note_durable(batch)
            self._last_id, self._written_at = shared.id, shared.written_at
            self._answer(writes)
            return
        batch, rows = self._decode(frame)
        self.backlog.add("", batch.unapplied.weight)
        self._note_durable(batch)
        self._last_id, self._written_at = shared.id, shared.written_at
        try:
            for row in rows:
                for note in self.replicas.followers.get(row.TABLE, ()):
                    note(row)
        except Exception as error:
            log.exception("frame %d could not be followed", frame.sequence)
            raise CopyOutdated(f"this replica could not follow frame {frame.sequence}") from error

    def _require_as_seen(self, shared: SharedFrame) -> None:
        """Compare the id under the MAC, since anyone who can write to PostgreSQL can change the id's column."""
        if self._seen and self._seen.sequence == shared.frame.sequence and self._seen.frame_id != shared.id:
            raise frame_lost(self._seen.sequence)

    def _decode(self, frame: JournalFrame) -> tuple[NumberedBatch, Sequence[Row]]:
        """Return another replica's frame as a batch, and those of its rows that anything in memory needs."""
        positions, rows, followed, stored = dict(self._positions), [], self.replicas.followers, frame.rows()
        for table, columns in stored:
            positions[table] = columns["position"] + 1
            if columns["lookup"] or table in followed or table in _TOTALS:
                rows.append(msgspec.convert(columns, self._row_types[table]))
        weight = len(frame.payload) + ROW_OVERHEAD_BYTES * len(stored)
        keyed_rows = {row.lookup: row for row in rows if row.lookup}
        unapplied = UnappliedFrame(frame, keyed_rows, weight, [("", weight)])
        return NumberedBatch(unapplied, positions, [row for row in rows if row.TABLE in _TOTALS]), rows

    def _room(self) -> int:
        """Return how much to read. A replica whose DuckDB is far behind reads nothing, so its memory stays bounded."""
        if self.backlog.bytes > 2 * self.backlog.limit:
            unapplied = sum(batch.weight for batch in self.unapplied)
            return 0 if unapplied > 2 * self.backlog.limit else _READ_BYTES
        return _READ_BYTES

    def _mark(self) -> ReplicaMark:
        return ReplicaMark(self._epoch, self.sequence, self._last_id)

    def _resume(self) -> None:
        if self.failure and not self._closed_because:
            log.warning("the journal can be written again")
            self.failure = self.replicas.outage = None
        readers, self._readers = self._readers, []
        for reader in readers:
            if not reader.done():
                reader.set_result(None)

    def _note_progress(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._error = None, "PostgreSQL does not answer"

    async def _note_error(self, error: Exception) -> None:
        """Note why an exchange failed. Calls wait out a lost connection, but not a journal that cannot be trusted."""
        self.replicas.locks.is_changed = True
        self._must_append |= self._sent is not None
        if isinstance(error, psycopg.Error):
            self._error = describe_error(error)
        elif isinstance(error, GatewayError):
            self._error = str(error)
        else:
            log.exception("an exchange with PostgreSQL failed")
            self._error = f"{type(error).__name__}; see the gateway's log"
        if isinstance(error, JournalRewound):
            with suppress(psycopg.Error):  # The next exchange finds the same, and tries again.
                await self._session.halt(str(error), self.sequence)
        if isinstance(error, StoreDamaged):
            self._refuse_waiting(self._note_failure(error))
            self._refuse_in_doubt()
        if isinstance(error, CopyOutdated):
            self.give_up(error)
        await self._session.disconnect()

    def _note_no_progress(self, seconds: int) -> None:
        """Count the seconds one by one, so that a pause of this process is not taken for an outage."""
        self._timer = self._loop.call_later(1, self._note_no_progress, seconds + 1)
        if seconds >= SILENT_SECONDS:
            self._refuse_waiting(self._note_failure(self._error))
        if seconds >= _IN_DOUBT_SECONDS:
            self._refuse_in_doubt()

    def _refuse_waiting(self, cause: str) -> None:
        self.replicas.readers += self._readers
        writes, self._queue, self._readers = self._queue, [], []
        self.replicas.begin_outage(cause)
        self._answer(writes, partial(unavailable, cause))

    def _refuse_in_doubt(self) -> None:
        """Stop waiting to learn the fate of the sent frame. If it has landed, it is taken in as another's would be."""
        message = "The gateway lost its database during a write. The call may have taken effect."
        sent, self._sent = self._sent, None
        if sent:
            self._answer(sent.writes, partial(Refusal, Reason.INTERRUPTED, message, cause=self.failure, retry_after=5))
