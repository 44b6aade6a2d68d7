"""The embedded store's writer appends each batch to the journal's files, under one sync.

The journal's thread only writes the frames that it receives.
"""

import asyncio
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from a2a_gateway.store.database import ApplyProgress
from a2a_gateway.store.errors import unavailable
from a2a_gateway.store.journal.files import Journal
from a2a_gateway.store.journal.thread import JournalThread
from a2a_gateway.store.replicas import SingleReplica
from a2a_gateway.store.writer import NumberedBatch, QueuedWrite, StoreWriter

_LEAST_DIVIDED_WRITES = 8  # Fewer calls than this are not enough work to fill the time of a sync.


class EmbeddedWriter(StoreWriter):
    """The embedded writer is the only writer of its journal, so it has one frame on its way at a time."""

    def __init__(self, journal: Journal, progress: ApplyProgress, queue_bytes: int) -> None:
        super().__init__(progress, queue_bytes, SingleReplica())
        self._journal, self._thread = journal, JournalThread()
        self._is_busy = False
        self._drained: asyncio.Future[None] | None = None

    async def save_frames(self) -> None:
        """Return at once, since a frame is in the files before it is acknowledged."""

    async def end_segment(self) -> list[Path]:
        def end() -> None:
            if ended.set_running_or_notify_cancel():
                try:
                    ended.set_result(self._journal.end_segment())
                except Exception as error:
                    ended.set_exception(error)

        ended = Future[list[Path]]()
        self._thread.submit(end)
        return await asyncio.wrap_future(ended)

    async def close(self) -> None:
        self.refuse_more("the store is closed")
        if self._is_busy:
            self._drained = self._drained or self._loop.create_future()
            await asyncio.shield(self._drained)
        self._thread.close()

    def _enqueue(self, write: QueuedWrite) -> None:
        self._queue.append(write)
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._begin_frame, 0, context=self._context)

    def _begin_frame(self, answered: int) -> None:
        """Send queued writes to the thread. It uses callbacks, as a task would cost each call two loop turns.

        If all calls shared one sync, the event loop would have nothing to do meanwhile. So a frame takes at most half
        of the writes that are queued or were just `answered`: one half runs while the other is synced. No write
        is left out of more than one frame.
        """
        count = max(_LEAST_DIVIDED_WRITES, (len(self._queue) + answered + 1) // 2)
        writes, self._queue = self._queue[:count], self._queue[count:]
        try:
            self._thread.submit(partial(self._write, writes, self._number(writes)))
        except Exception as error:
            self._fail(writes, error)

    def _write(self, writes: list[QueuedWrite], batch: NumberedBatch) -> None:
        try:
            self._journal.append(batch.unapplied.frame)
        except Exception as error:
            self._loop.call_soon_threadsafe(self._fail, writes, error, context=self._context)
        else:
            self._loop.call_soon_threadsafe(self._acknowledge, writes, batch, context=self._context)

    def _acknowledge(self, writes: list[QueuedWrite], batch: NumberedBatch) -> None:
        self.failure = None
        self._note_durable(batch)
        self._answer(writes)
        self._end_frame(len(writes))

    def _fail(self, writes: list[QueuedWrite], error: Exception) -> None:
        self._answer(writes, partial(unavailable, self._note_failure(error)))
        self._end_frame(len(writes))

    def _end_frame(self, answered: int) -> None:
        if self._queue:
            self._begin_frame(answered)
        else:
            self._is_busy = False
            if self._drained:
                self._drained.set_result(None)
