"""Who was lately handed content that a model may have obeyed. It is durable, and in memory for each call."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Self

import msgspec

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.identity.principal import Principal
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row
from a2a_gateway.store.upkeep import superseded

_SLACK = 0.05  # A taint is written this much too long, so that a stream's every event need not write it again.


class TaintRow(Row, kw_only=True):
    TABLE = "taints"
    KEY = ("uid", "source")
    SHARED = True

    uid: str
    source: str
    principal: str
    decision_id: str
    until: float
    """A taint is cleared by a row in which this is 0."""


class Taints:
    def __init__(self, store: Store, audit: AuditLog, seconds: float, rows: Iterable[TaintRow]) -> None:
        self._store, self._audit, self._seconds = store, audit, seconds
        self._by_uid: dict[str, dict[str, TaintRow]] = defaultdict(dict)
        self._remember(rows)

    @classmethod
    async def load(cls, store: Store, audit: AuditLog, seconds: float) -> Self:
        rows = await store.select(TaintRow, f"WHERE until > ? AND NOT ({superseded(TaintRow)})", [time.time()])
        return cls(store, audit, seconds, rows)

    @property
    def rows(self) -> list[TaintRow]:
        return [row for rows in self._by_uid.values() for row in rows.values() if row.until > time.time()]

    def is_on(self, uid: str) -> bool:
        return uid in self._by_uid and any(row.until > time.time() for row in self._by_uid[uid].values())

    def onto(self, principal: Principal) -> Principal:
        rows = [row for uid, _ in principal.members if uid in self._by_uid for row in self._by_uid[uid].values()]
        sources = tuple(sorted({row.source for row in rows if row.until > time.time()})) if rows else ()
        return principal if sources == principal.situation.tainted_by else principal.given(tainted_by=sources)

    async def mark(self, principal: Principal, source: str, decision_id: str) -> None:
        """Await it before the content is handed over. The last actor reads it, and each reports to the one before."""
        due, until = time.time() + self._seconds, time.time() + self._seconds * (1 + _SLACK)
        rows = [
            TaintRow(uid=uid, source=source, principal=name, decision_id=decision_id, until=until)
            for uid, name in dict(principal.members).items()
            if (earlier := self._by_uid.get(uid, {}).get(source)) is None or earlier.until < due
        ]
        if rows:
            record = Record(
                kind="event", action="Taint", outcome="ok", details={"source": source, "decision_id": decision_id}
            )
            record.name_principal(principal)
            await self._write(rows, record)

    async def clear(self, rows: Iterable[TaintRow], record: Record) -> None:
        await self._write([msgspec.structs.replace(row, until=0.0) for row in rows], record)

    async def forget_old(self) -> None:
        rows, self._by_uid = self.rows, defaultdict(dict)
        self._remember(rows)

    async def _write(self, rows: list[TaintRow], record: Record) -> None:
        await self._store.append(*rows, self._audit.row(record), admitted=True)
        self._remember(rows)

    def _remember(self, rows: Iterable[TaintRow]) -> None:
        for row in rows:
            self._by_uid[row.uid][row.source] = row
