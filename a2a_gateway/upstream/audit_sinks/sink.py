"""An audit sink posts the log to one collector, in order and at least once, from a cursor that is in the store."""

import asyncio
import hashlib
import logging
import random
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.audit.cursors import START, AuditCursor
from a2a_gateway.audit.feed import AuditFeed, FeedPage
from a2a_gateway.audit.queries import AuditFilter
from a2a_gateway.config.audit_sinks import AuditSinkSettings
from a2a_gateway.config.urls import origin
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.net.http import HttpClient
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row
from a2a_gateway.upstream.audit_sinks.collector import BatchNotTaken, BatchTooLarge, CollectorClient

log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 60


class AuditSinkRow(Row, kw_only=True):
    """A sink row says how far a collector has taken the log. A restore puts it back together with the log."""

    TABLE = "audit_sinks"
    KEY = ("name",)
    SHARED = True
    EXPIRED = "{superseded}"

    name: str
    url_hash: str = ""
    """A hash, since some collectors have a token in their URL."""
    cursor: str = START
    problem: str = ""
    failing_since: float = 0


class AuditSinkStatus(TypedDict):
    """How far one sink has posted the audit log."""

    name: str
    origin: Annotated[str, Meta(description="The scheme, host and port of its URL.")]
    cursor: Annotated[str, Meta(description="The cursor of the last record that the collector has taken.")]
    lag_records: Annotated[int, Meta(description="The records after that one.")]
    problem: Annotated[str | None, Meta(description="Why the latest try failed.")]
    failing_since: str | None


class AuditSink:
    """One sink. Every replica knows its progress, and the one that leads it posts. No call waits for it."""

    def __init__(
        self, name: str, settings: AuditSinkSettings, client: CollectorClient, feed: AuditFeed, store: Store
    ) -> None:
        self.name, self._settings, self._client, self._feed, self._store = name, settings, client, feed, store
        self._chosen = AuditFilter(since=datetime.fromisoformat(settings.since) if settings.since else None)
        self._saved, self._batch_bytes = AuditSinkRow(name=name), settings.batch_bytes

    def note(self, row: AuditSinkRow) -> None:
        if row.name == self.name:
            self._saved = row

    def status(self) -> AuditSinkStatus:
        saved = self._saved
        sent = 0 if saved.cursor == START else AuditCursor.parse(saved.cursor).position + 1
        return {
            "name": self.name,
            "origin": origin(self._settings.url),
            "cursor": saved.cursor,
            "lag_records": max(self._feed.end - sent, 0),
            "problem": saved.problem or None,
            "failing_since": timestamp(saved.failing_since) if saved.problem else None,
        }

    @asynccontextmanager
    async def posting(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._post_forever())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _post_forever(self) -> None:
        interval = backoff = self._settings.interval_seconds
        read_at_frame = None
        while True:
            try:
                # While the store fails, no cursor can be saved, and each try would post the same batch again.
                if (frame := self._store.writer.sequence) != read_at_frame and not self._store.failure:
                    await self._post_backlog()
                    read_at_frame = frame
                pause = backoff = interval
            except Exception as error:
                if not self._saved.problem:  # Something was taken since the last failure.
                    backoff = interval
                read_at_frame = None
                await self._note_failure(error)
                asked = error.retry_after if isinstance(error, BatchNotTaken) else 0
                pause = max(asked, backoff * random.uniform(0.75, 1))  # noqa: S311
                backoff = max(interval, min(2 * backoff, _LONGEST_BACKOFF_SECONDS))
            await asyncio.sleep(pause)

    async def _post_backlog(self) -> None:
        if (url_hash := hashlib.sha256(self._settings.url.encode()).hexdigest()) != self._saved.url_hash:
            details = {"sink": self.name, "origin": origin(self._settings.url), "after": self._saved.cursor}
            await self._save(self._store.audit_row("StartAuditSink", details), url_hash=url_hash)
        while True:
            page = await self._feed.page(self._saved.cursor, self._chosen, self._settings.batch_records)
            await self._post_page(page)
            if not page.more:
                return

    async def _post_page(self, page: FeedPage) -> None:
        items = await asyncio.to_thread(lambda: [self._client.format.encode(record) for record in page.records])
        sent = 0
        while batch := self._fitting(items[sent:]):
            try:
                await self._client.post(batch)
            except BatchTooLarge:
                if len(batch) == 1:
                    raise
                self._batch_bytes = sum(map(len, batch)) // 2
                continue
            sent += len(batch)
            await self._advance(page.records[sent - 1].cursor)
        await self._advance(page.cursor)

    def _fitting(self, items: list[bytes]) -> list[bytes]:
        size = 1  # An array's first bracket. Each item has one byte after it.
        for count, item in enumerate(items):
            if (size := size + len(item) + 1) > self._batch_bytes:
                return items[: count or 1]
        return items

    async def _advance(self, cursor: str) -> None:
        if self._saved.problem:
            log.info("the audit sink %s works again", self.name)
        await self._save(cursor=cursor, problem="", failing_since=0)

    async def _note_failure(self, error: Exception) -> None:
        is_expected = isinstance(error, Refusal | GatewayError | OSError)
        problem = str(getattr(error, "cause", None) or error) if is_expected else type(error).__name__
        if problem != self._saved.problem:
            log.error("the audit sink %s failed: %s", self.name, problem, exc_info=not is_expected)
            with suppress(Refusal):
                await self._save(problem=problem, failing_since=self._saved.failing_since or clock.now())

    async def _save(self, *records: Row, **changes: Any) -> None:
        """Write the row if it changes. That leaves no audit record, so a sink that has sent all has nothing to do."""
        if (row := msgspec.structs.replace(self._saved, **changes)) != self._saved:
            await self._store.append(row, *records, admitted=True)


@asynccontextmanager
async def run_audit_sinks(
    tables: Mapping[str, AuditSinkSettings], feed: AuditFeed, store: Store, session: HttpClient, home: Path
) -> AsyncIterator[list[AuditSink]]:
    """Run the sinks while the block lasts, each on one replica at a time."""
    sinks = [AuditSink(name, it, CollectorClient(it, session, home), feed, store) for name, it in tables.items()]
    async with AsyncExitStack() as stack:
        for sink in sinks:
            newest = "WHERE name = ? ORDER BY position DESC LIMIT 1"
            await store.mirror(AuditSinkRow, sink.note, newest, [sink.name], own_too=True)
            await stack.enter_async_context(store.replicas.leading(f"the audit sink {sink.name}", sink.posting))
        yield sinks
