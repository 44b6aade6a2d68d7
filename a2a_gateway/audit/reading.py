"""Reading the audit log."""

from typing import Any

import msgspec

from a2a_gateway.audit.records import AuditRow
from a2a_gateway.store.store import Store

Entry = dict[str, Any]


async def tail(store: Store, count: int, *, leave_out: str) -> list[Entry]:
    """The newest entries, oldest first, each decision with its `result`. `leave_out` is the reader's own."""
    clauses = "WHERE kind != 'result' AND id != ? ORDER BY position DESC LIMIT ?"
    rows = (await store.select(AuditRow, clauses, [leave_out, count]))[::-1]
    if not rows:
        return []
    clauses = "WHERE kind = 'result' AND position > ? AND id IN (SELECT unnest(?))"
    results = await store.select(AuditRow, clauses, [rows[0].position, [row.id for row in rows]])
    by_id = {row.id: {"result": msgspec.json.decode(row.leaf)} for row in results}
    return [msgspec.json.decode(row.leaf) | by_id.get(row.id, {}) for row in rows]
