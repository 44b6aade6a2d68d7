"""An index worker keeps one search index up with its feed, and rebuilds the index when it fails."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.search.feed import IndexFeed, IndexUpdate, SearchHit
from a2a_gateway.search.index_files import SearchIndexInvalid
from a2a_gateway.search.tantivy_index import IndexQuery, TantivyIndex

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_WAITING_CHARACTERS = 16_000_000  # Changes wait in memory for their commit.
_ATTEMPTS = 3  # Whatever removed its files may still be at work during the first rebuild.
_running: set[asyncio.Task[Any]] = set()  # The loop's own references are weak.


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that runs to its end, whether or not anyone still wants the outcome."""

    def ended(task: asyncio.Task[T]) -> None:
        _running.discard(task)
        if not task.cancelled():
            task.exception()

    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(ended)
    return task


async def outcome_of(task: asyncio.Task[T]) -> T:
    """Wait for a task's result. Cancelling the wait leaves the task running."""
    await asyncio.wait([task])
    return task.result()


def stopped() -> Refusal:
    return Refusal(Reason.STORE_UNAVAILABLE, "Search has stopped.", cause="the search indexes are closed")


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    def guarded() -> T | SearchIndexInvalid:
        try:
            return work(*arguments)
        except SearchIndexInvalid as invalid:
            return SearchIndexInvalid(str(invalid))  # Without the traceback, which would keep the files mapped.
        except OSError as error:
            return SearchIndexInvalid(error.strerror or type(error).__name__)
        except BaseException as error:  # A panic in Rust is no Exception. Any message could quote what is indexed.
            return SearchIndexInvalid(type(error).__name__)

    outcome = await asyncio.to_thread(guarded)
    if isinstance(outcome, SearchIndexInvalid):
        raise outcome
    return outcome


class IndexWorker:
    """The worker serves one index, one query at a time, and updates the index before each query."""

    def __init__(self, index: TantivyIndex) -> None:
        self._index = index
        self._turn = asyncio.Lock()
        self._turn_began = 0.0
        self._callers = 0
        self._is_stopped = False

    @property
    def is_idle(self) -> bool:
        return not self._callers

    @property
    def busy_seconds(self) -> float:
        return time.monotonic() - self._turn_began if self._turn.locked() else 0

    async def answer(self, feed: IndexFeed, query: IndexQuery | None) -> list[SearchHit]:
        """Catch up with the feed, then rank. Once begun, the work outlives a cancelled caller and keeps its turn."""
        self._callers += 1
        try:
            await self._turn.acquire()
        except asyncio.CancelledError:
            self._callers -= 1
            raise
        self._turn_began = time.monotonic()
        work = detached(self._answer_or_rebuild(feed, query))
        work.add_done_callback(self._end_turn)
        return await outcome_of(work)

    def stop(self) -> None:
        """End the work in flight at its next step, and begin no more."""
        self._is_stopped = True

    async def close(self) -> None:
        """Close the index, after serving the callers that already wait."""
        async with self._turn:
            self.stop()
            self._index.close()

    def _end_turn(self, _: object) -> None:
        self._callers -= 1
        self._turn.release()

    def _refuse_if_stopped(self) -> None:
        if self._is_stopped:
            raise stopped()

    async def _answer_or_rebuild(self, feed: IndexFeed, query: IndexQuery | None) -> list[SearchHit]:
        self._refuse_if_stopped()
        name = f"{self._index.folder.parent.name}/{self._index.folder.name}"
        for _ in range(_ATTEMPTS):
            try:
                return await self._answer(feed, query)
            except SearchIndexInvalid as invalid:
                why = str(invalid)
            log.warning("search index %s is thrown away, to be made again: %s", name, why)
            with contextlib.suppress(SearchIndexInvalid):
                await _in_thread(self._index.wipe)
        message = "The search index cannot be written; the gateway's disk may be full."
        raise Refusal(Reason.STORE_UNAVAILABLE, message, cause=f"search index {name}: {why}")

    async def _answer(self, feed: IndexFeed, query: IndexQuery | None) -> list[SearchHit]:
        await _in_thread(self._index.check, feed.identity)
        while not await self._advance(feed):
            pass
        return await _in_thread(self._index.rank, query) if query else []

    async def _advance(self, feed: IndexFeed) -> bool:
        """Make at most one commit, and return whether that was all. No writer is open while the feed is asked."""
        changes: list[IndexUpdate] = []
        cursor, is_last, passages, characters = self._index.cursor, False, 0, 0
        while not is_last and passages < self._index.passages_per_commit and characters < _MOST_WAITING_CHARACTERS:
            self._refuse_if_stopped()
            batch = await feed.after(cursor)
            cursor, is_last = batch.cursor, batch.is_last
            changes += batch.changes
            passages += sum(len(change.passages) or 1 for change in batch.changes)
            characters += sum(len(passage.text) for change in batch.changes for passage in change.passages)
        if changes:
            latest = list({change.key: change for change in changes}.values())
            await _in_thread(self._index.write, await self._prepared(latest), cursor)
        self._index.cursor = cursor
        return is_last

    async def _prepared(self, changes: list[IndexUpdate]) -> list[IndexUpdate]:
        """Do the slow work that comes before a commit, and whose failure is not the index's. Subclasses override it."""
        return changes
