"""The single writer: rows go to the journal in batches, each under one sync.

All state here belongs to the event loop. The thread only carries out what it is handed.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.store.database import Progress
from a2a_gateway.store.faults import unavailable
from a2a_gateway.store.frames import Frame
from a2a_gateway.store.journal import Journal
from a2a_gateway.store.tables import Row, lookup_of, number_rows

log = logging.getLogger(__name__)

_ROW_OVERHEAD_BYTES = 256


@dataclass(frozen=True)
class Batch:
    frame: Frame
    keyed_rows: dict[bytes, Row]
    weight: int


class Writer:
    def __init__(self, journal: Journal, progress: Progress, queue_bytes: int) -> None:
        self.sequence = progress.sequence
        """The last frame acknowledged."""
        self.unfolded: list[Batch] = []
        """What is acknowledged and not yet in DuckDB."""
        self.newest_unfolded: dict[bytes, Row] = {}
        self.backlog_bytes = 0
        """The weight of those rows, and of the ones waiting for the journal."""
        self.failure: str | None = None
        self.on_backlog: Callable[[], None] = lambda: None
        self._journal, self._queue_bytes = journal, queue_bytes
        self._epoch, self._format, self._positions = progress.epoch, progress.format, progress.positions
        self._queue: list[tuple[Sequence[Row], int, asyncio.Future[None]]] = []
        self._thread = ThreadPoolExecutor(1, "journal")
        self._writing: asyncio.Task[None] | None = None
        self._closed_because: str | None = None

    def append(self, rows: Sequence[Row], *, admitted: bool) -> asyncio.Future[None]:
        """Queue rows as one atomic unit. The future resolves when they are durable.

        The rows of a call that was `admitted` are taken even when the queue is full: new calls are
        being turned away by then, and refusing these would lose what an agent has already done.
        """
        if self._closed_because:
            raise unavailable(self._closed_because)
        if self.backlog_bytes > self._queue_bytes and not admitted:
            raise Refusal(Reason.STORE_OVERLOADED, "The gateway's store is overloaded.", retry_after=1)
        for row in rows:
            if row.KEY:
                row.lookup = lookup_of(type(row), *(getattr(row, column) for column in row.KEY))
        durable, weight = asyncio.get_running_loop().create_future(), sum(map(_weight, rows))
        durable.add_done_callback(asyncio.Future.exception)  # Marks a failure as seen if the caller has left.
        self.backlog_bytes += weight
        self._queue.append((rows, weight, durable))
        if self._writing is None or self._writing.done():
            # It serves every call, so what it logs must not bear the id of the one that woke it.
            self._writing = asyncio.create_task(self._write_queue(), context=Context())
        return durable

    def forget(self, folded_sequence: int) -> None:
        """DuckDB now answers for the frames up to this one."""
        folded = [batch for batch in self.unfolded if batch.frame.sequence <= folded_sequence]
        del self.unfolded[: len(folded)]
        for batch in folded:
            self.backlog_bytes -= batch.weight
            for lookup, row in batch.keyed_rows.items():
                if self.newest_unfolded.get(lookup) is row:
                    del self.newest_unfolded[lookup]

    async def end_segment(self) -> list[Path]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._journal.end_segment)

    def refuse_more(self, cause: str) -> None:
        self._closed_because = cause

    async def close(self) -> None:
        self.refuse_more("the store is closed")
        if self._writing:
            await self._writing
        self._thread.shutdown()

    async def _write_queue(self) -> None:
        while self._queue:
            units, self._queue = self._queue, []
            weight = sum(weight for _, weight, _ in units)
            try:
                await self._write_frame([row for rows, _, _ in units for row in rows], weight)
            except Exception as error:
                self.backlog_bytes -= weight
                if self.failure is None:
                    log.error("the journal cannot be written, so every call is refused: %s", error)
                self.failure = f"the journal cannot be written: {error}"
                for _, _, durable in units:
                    durable.set_exception(unavailable(self.failure))
            else:
                self.failure = None
                for _, _, durable in units:
                    durable.set_result(None)

    async def _write_frame(self, rows: list[Row], weight: int) -> None:
        positions = number_rows(rows, self._positions)
        frame = Frame.of(self._epoch, self.sequence + 1, rows, self._format)
        await asyncio.get_running_loop().run_in_executor(self._thread, self._journal.append, frame)
        self.sequence, self._positions = frame.sequence, positions
        keyed_rows = {row.lookup: row for row in rows if row.lookup}
        self.newest_unfolded |= keyed_rows
        self.unfolded.append(Batch(frame, keyed_rows, weight))
        if self.backlog_bytes > self._queue_bytes // 8:
            self.on_backlog()


def _weight(row: Row) -> int:
    values = (getattr(row, column) for column in row.__struct_fields__)
    return _ROW_OVERHEAD_BYTES + sum(len(value) for value in values if isinstance(value, bytes | str))
