"""Writing audit records, with anonymous floods reduced to counts."""

import hmac
import shutil
import time
from collections import Counter
from contextlib import suppress

from a2a_gateway import clock
from a2a_gateway.audit.records import AuditRow, Record, audit_row
from a2a_gateway.errors import Refusal
from a2a_gateway.store.faults import unavailable
from a2a_gateway.store.store import Store
from a2a_gateway.text import timestamp

SUMMARY_SECONDS = 60
LOOK_SECONDS = 1  # While the journal fails, the summary is also what finds out that it works again.
MAX_SUMMARY_ADDRESSES = 32


class Digest:
    """Keyed, so that a reader of the log cannot confirm a guess at the content, and salted so none link up."""

    def __init__(self, key: bytes, salt: str) -> None:
        self._mac = hmac.new(key, salt.encode(), "sha256")

    def add(self, json: bytes) -> None:
        self._mac.update(b"\n")
        self._mac.update(json)

    def __str__(self) -> str:
        return "hmac-sha256:" + self._mac.hexdigest()


class AuditLog:
    def __init__(self, store: Store, digest_key: bytes, anonymous_records_per_minute: int, reserve_bytes: int) -> None:
        self._store, self._digest_key = store, digest_key
        self._anonymous_allowance = anonymous_records_per_minute
        self._reserve_bytes, self._has_room = reserve_bytes, True
        self._minute, self._anonymous_records = 0, 0
        self._counts: Counter[str] = Counter()
        self._addresses: Counter[str] = Counter()
        self._counting_since = 0.0

    def digest(self, salt: str) -> Digest:
        return Digest(self._digest_key, salt)

    def row(self, record: Record) -> AuditRow:
        """For a record that must become durable together with other rows."""
        return audit_row(record, self._store.epoch.id)

    async def write(self, record: Record, *, admitted: bool = False) -> None:
        """Return once the record is durable, or raise Refusal."""
        await self._store.append(self.row(record), admitted=admitted)

    async def write_anonymous(self, record: Record) -> None:
        """As `write`, but beyond a small rate the record is only counted, so strangers cannot fill the disk."""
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

    def count(self, record: Record) -> None:
        """Note a request that gets no record of its own. Every part of the key is from a fixed set."""
        if not self._counts:
            self._counting_since = clock.now()
        self._counts[" ".join(filter(None, (record.outcome, record.action, record.reason)))] += 1
        address = record.address or "unknown"
        is_listed = address in self._addresses or len(self._addresses) < MAX_SUMMARY_ADDRESSES
        self._addresses[address if is_listed else "others"] += 1

    async def write_summary(self) -> None:
        counts, addresses = self._counts.copy(), self._addresses.copy()
        if not counts:
            return
        self._counts.clear()
        self._addresses.clear()
        since = timestamp(self._counting_since)
        details = {"since": since, "total": counts.total(), "counts": dict(counts), "addresses": dict(addresses)}
        try:
            await self.write(Record(kind="summary", outcome="counted", details=details), admitted=True)
        except Refusal:
            self._counts += counts
            self._addresses = Counter(dict((self._addresses + addresses).most_common(MAX_SUMMARY_ADDRESSES)))
            raise

    async def summarise_if_due(self) -> None:
        self._has_room = shutil.disk_usage(self._store.folder.root).free >= self._reserve_bytes
        is_due = self._has_room and clock.now() - self._counting_since >= SUMMARY_SECONDS
        if is_due or self._store.writer.failure:
            with suppress(Refusal):
                await self.write_summary()
