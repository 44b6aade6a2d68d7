"""The audit log writes records, and reduces floods of refusals to counts."""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from a2a_gateway._lib.shares import share_lock
from a2a_gateway.audit.indexing import AuditIndexer
from a2a_gateway.audit.reader import AuditIndexUnreadable, AuditReader
from a2a_gateway.audit.records import AuditRow, Record, audit_row
from a2a_gateway.audit.refusal_summary import RefusalCounts, RefusalSummary
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.store.channels import ChannelClosed, ReplicaChannel, ReplicaChannels
from a2a_gateway.store.database import Database
from a2a_gateway.store.errors import unavailable
from a2a_gateway.store.store import Store

T = TypeVar("T")

SUMMARY_SECONDS = 60
SUMMARY_POLL_SECONDS = 1  # While the journal fails, the summary is also what finds out that it works again.
_SUMMARY_SERVICE = "audit summary"
_DIGEST_PREFIX = "hmac-sha256:"


class ContentDigest:
    """A content digest is an HMAC of a request or a response.

    It is keyed, so that a reader of the log cannot confirm a guess at the content, and salted, so that no two match.
    """

    __slots__ = ("_mac",)

    def __init__(self, keyed: HMAC, salt: str) -> None:
        self._mac = keyed.copy()
        self._mac.update(salt.encode())

    def add(self, json: bytes) -> None:
        self._mac.update(b"\n")
        self._mac.update(json)

    def __str__(self) -> str:
        return _DIGEST_PREFIX + self._mac.copy().finalize().hex()


class AuditLog:
    """The audit log makes records durable in the store, and counts the requests that get no record of their own."""

    def __init__(
        self,
        store: Store,
        digest_key: bytes,
        limits: Limits,
        reserve_bytes: int,
        channels: ReplicaChannels | None = None,
    ) -> None:
        self._store, self._keyed = store, HMAC(digest_key, SHA256())
        self._anonymous_allowance = limits.anonymous_records_per_minute
        self._reserve_bytes, self._has_room = reserve_bytes, True
        self._minute, self._anonymous_records = 0, 0
        self._counts = RefusalCounts(limits.refusal_records_per_minute)
        self._in_doubt: list[RefusalSummary] = []
        """The summaries whose write was cut off, and may have landed."""
        self.indexer, self._reading = AuditIndexer(store, reserve_bytes), asyncio.Lock()
        self._channels = channels
        if channels:
            channels.services[_SUMMARY_SERVICE] = self._write_summary_for

    def digest(self, salt: str) -> ContentDigest:
        return ContentDigest(self._keyed, salt)

    def digest_of(self, salt: str, json: bytes) -> str:
        """Return the text of a content digest to which only `json` is added."""
        mac = self._keyed.copy()
        mac.update(f"{salt}\n".encode())
        mac.update(json)
        return _DIGEST_PREFIX + mac.finalize().hex()

    def row(self, record: Record) -> AuditRow:
        """Return the row for a record that must become durable together with other rows."""
        return audit_row(record, self._store.epoch.id)

    def write(self, record: Record, *, admitted: bool = False) -> asyncio.Future[None]:
        """Queue the record, and return a future that resolves once it is durable. Either may raise Refusal."""
        store = self._store
        return store.writer.append((audit_row(record, store.epoch.id),), admitted=admitted)

    async def read(self, work: Callable[[AuditReader], T]) -> T:
        """Write the pending summaries, and then run `work` in a thread with a reader of the whole log."""
        await self.write_every_summary()
        return await self.read_written(work)

    async def read_written(self, work: Callable[[AuditReader], T]) -> T:
        """Run `work` as `read` does, but leave the pending summary for its usual time."""
        async with share_lock(self._reading), self._reading:  # One at a time, as each may open a DuckDB of its own.
            return await self._store.long_scan(partial(self._read, work))

    async def read_at_length(self, work: Callable[[AuditReader], T]) -> T:
        """Run long `work` as `read` does. It takes turns with snapshots and retention, and no search waits for it."""
        await self.write_every_summary()
        async with share_lock(self._store.maintenance_lock), self._store.maintenance_lock:
            return await self._store.long_scan(partial(self._read, work, rows_stay=True))

    def _read(self, work: Callable[[AuditReader], T], database: Database, *, rows_stay: bool = False) -> T:
        """Run `work`, and again if rows moved to an archive meanwhile or an index file failed.

        With `rows_stay`, DuckDB drops no row meanwhile, so another replica's new archive changes nothing.
        """
        uses_index = True
        while True:
            source = self.indexer.reader(database) if uses_index else self.indexer.plain_reader(database)
            try:
                result = work(source)
            except AuditIndexUnreadable as error:
                self.indexer.note_failure(str(error))
                # A damaged file is gone by now. If none is, the query lacked something, such as memory.
                uses_index = not set(source.index) <= set(self.indexer.reader(database).index)
            except (Refusal, GatewayError):
                if rows_stay or source.is_current():
                    raise
            else:
                if rows_stay or source.is_current():
                    return result

    async def write_anonymous(self, record: Record) -> None:
        """Write an unauthenticated request's record. Beyond a small rate it is only counted, to protect the disk."""
        minute = int(time.monotonic() // 60)
        if minute != self._minute:
            self._minute, self._anonymous_records = minute, 0
        self._anonymous_records += 1
        if self._has_room and self._anonymous_records <= self._anonymous_allowance:
            await self.write(record)
        elif failure := self._store.writer.failure:
            raise unavailable(failure)
        else:
            self.count(record)

    def count_if_repeated(self, record: Record) -> str | None:
        """Count a known caller's request that changed nothing, if the caller has repeated it beyond a small rate.

        Return the summary's id, or None if the record must still be written.
        """
        return self._counts.count(record) if self._counts.is_over_allowance(record) else None

    def count(self, record: Record) -> str:
        """Count a request that gets no record of its own, and return the summary's id."""
        return self._counts.count(record)

    async def write_summary(self) -> None:
        if self._in_doubt:
            await self._settle_doubt()
        if not (summaries := self._counts.take()):
            return
        try:
            await self._store.append(*(self.row(each.as_record()) for each in summaries), admitted=True)
        except Refusal as refusal:
            if refusal.reason == Reason.INTERRUPTED:
                self._in_doubt += summaries
            else:
                self._counts.put_back(summaries)
            raise

    async def write_every_summary(self) -> None:
        """Write the pending summaries of this replica, and of each other replica that answers."""

        async def ask(channels: ReplicaChannels, replica: str) -> None:
            with suppress(ChannelClosed):
                async with channels.opened(replica, _SUMMARY_SERVICE) as channel:
                    await channel.receive()  # The other replica closes the channel once it has written.

        await self.write_summary()
        replicas = self._store.replicas
        if self._channels and (others := [each for each in replicas.members if each != replicas.id]):
            await asyncio.gather(*(ask(self._channels, each) for each in others))
            await replicas.catch_up()

    async def _write_summary_for(self, _: ReplicaChannel) -> None:
        with suppress(Refusal):
            await self.write_summary()

    async def _settle_doubt(self) -> None:
        """Take back the summaries that did not land, so that no request is counted twice or not at all."""
        await self._store.replicas.catch_up()
        ids = [each.head.id for each in self._in_doubt]
        landed = {row.id for row in await self._store.select(AuditRow, "WHERE list_contains(?, id)", [ids])}
        self._counts.put_back([each for each in self._in_doubt if each.head.id in ids and each.head.id not in landed])
        self._in_doubt = [each for each in self._in_doubt if each.head.id not in ids]

    async def extend_index(self) -> None:
        await self.indexer.catch_up()

    async def summarise_if_due(self) -> None:
        self._has_room = shutil.disk_usage(self._store.folder.root).free >= self._reserve_bytes
        is_due = self._has_room and self._counts.age_seconds >= SUMMARY_SECONDS
        if is_due or self._in_doubt or self._store.writer.failure:
            with suppress(Refusal):
                await self.write_summary()
