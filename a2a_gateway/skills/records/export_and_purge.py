"""The store's side of two admin operations on records: export and purge."""

from collections.abc import Iterator
from typing import Any

import msgspec

from a2a_gateway.identity.principal import Principal
from a2a_gateway.skills.records.reads import RecordVersion
from a2a_gateway.skills.records.rows import RecordRow, RecordTrustLabel
from a2a_gateway.skills.records.writes import moment_after, next_version
from a2a_gateway.store.database import Database
from a2a_gateway.store.export import RowExporter
from a2a_gateway.store.large_values import in_batches
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.store.transaction import Transaction

_PAGE_BYTES = 8 * 2**20
_PAGE_ROWS = 8192


async def delete_for_purge(
    store: Store, changes: Transaction, admin: Principal, decision_id: str, key: tuple[str, str, str]
) -> RecordRow | None:
    """Delete a record that is about to be purged, and return the version that was current, if any."""
    await changes.lock([lookup_of(RecordRow, *key)])
    current = await store.latest(RecordRow, *key)
    if current and not current.deleted:
        label = RecordTrustLabel("authenticated")
        deletion = next_version(admin, decision_id, key, current, None, moment_after([current]), label)
        changes.add(deletion, replaces=current)
    return current


def export_pages(database: Database, project: str | None, *, history: bool) -> Iterator[list[RecordRow]]:
    """Yield the records as of one moment, in the order in which they were written."""
    source = "FROM records WHERE project_id = coalesce(?, project_id)"
    current = f"SELECT max(position) {source} GROUP BY lookup HAVING NOT arg_max(deleted, position)"
    with database.cursor() as listing, database.cursor() as cursor:
        listing.execute(f"{f'SELECT position {source}' if history else current} ORDER BY 1", [project])
        while found := listing.fetchmany(_PAGE_ROWS):
            for page in in_batches(cursor, RecordRow.TABLE, [position for (position,) in found], _PAGE_BYTES):
                yield database.rows(RecordRow, f"WHERE {page} ORDER BY position")


def _as_line(row: RecordRow) -> bytes:
    version: dict[str, Any] = msgspec.structs.asdict(RecordVersion.of(row))
    kept = {name: value for name, value in version.items() if value is not msgspec.UNSET and value is not False}
    return msgspec.json.encode({"project": row.project_id, "collection": row.collection, "key": row.key} | kept)


def _as_columns(row: RecordRow) -> list[Any]:
    value, written_at = row.value and row.value.decode(), row.provenance().written_at
    place = [row.project_id, row.collection, row.key]
    return [*place, value, row.principal, row.principal_uid, row.decision_id, row.version, row.deleted, written_at]


_TEXT_COLUMNS = ("project", "collection", "key", "value", "principal", "principal_uid", "decision_id")
EXPORTER = RowExporter(
    dict.fromkeys(_TEXT_COLUMNS, "VARCHAR") | {"version": "BIGINT", "deleted": "BOOLEAN", "written_at": "TIMESTAMPTZ"},
    _as_columns,
    _as_line,
)
