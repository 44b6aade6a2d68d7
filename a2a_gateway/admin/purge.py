"""Erasing what was written, from the store's files and the search index."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, NotRequired, TypedDict, TypeVar

from a2a_gateway.admin.operation import AdminContext
from a2a_gateway.store.purge import finish_or_report, unknown_files
from a2a_gateway.store.purge_edits import PurgeRow
from a2a_gateway.store.recovery.salvage import RowFilter, other_files, rows_in_database, rows_in_files
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, lookup_of

R = TypeVar("R", bound=Row)
T = TypeVar("T")

NO_POSITION = -1
"""For rows that only a set-aside file has."""


class Purged(TypedDict):
    may_remain_in: list[str]
    """Files in data/set-aside/ that are not the store's own."""
    deleted: NotRequired[list[str]]
    """Damaged files whose unreadable parts were deleted, since they may have held it."""


class PurgeTarget(NamedTuple):
    """The rows with one lookup, and the edits that a purge makes to them, as in `PurgeRow.column`."""

    table: str
    lookup: bytes
    last_position: int
    edits: str


async def target_of(
    store: Store, row_type: type[Row], key: Sequence[str], current: Row | None, edits: str
) -> PurgeTarget | None:
    """None if no file has the key. What a restore has dropped is still in the files that it set aside."""
    lookup = lookup_of(row_type, *key)
    if current:
        return PurgeTarget(row_type.TABLE, lookup, current.position, edits)
    wanted = RowFilter([row_type.TABLE], {"lookup": lookup})
    async with store.maintenance_lock:
        paths = store.folder.paths_set_aside()
        is_set_aside = await asyncio.to_thread(lambda: bool(sum(1 for _ in rows_in_files(paths, row_type, wanted))))
    return PurgeTarget(row_type.TABLE, lookup, NO_POSITION, edits) if is_set_aside else None


async def collect_from_every_file(
    store: Store, row_type: type[R], wanted: RowFilter, collect: Callable[[R], Iterable[T]]
) -> tuple[set[T], int]:
    """What `collect` takes from the matching rows, and the table's last position.

    It is for a table whose rows expire, and then stay in older files.
    """

    def collected(rows: Iterable[R]) -> set[T]:
        return {each for row in rows for each in collect(row)}

    async with store.maintenance_lock:
        await store.applier.catch_up()
        last_position = store.applier.progress.positions.get(row_type.TABLE, 0) - 1
        found = await store.long_scan(lambda database: collected(rows_in_database(database, row_type, *wanted.sql)))
        found |= await asyncio.to_thread(collected, rows_in_files(other_files(store.folder), row_type, wanted))
        if not found:
            await store.keys.forget_dropped(row_type)
    return found, last_position


async def erase(
    context: AdminContext, project: str, targets: Sequence[PurgeTarget], details: Mapping[str, object]
) -> Purged:
    """It commits what the errand has added so far. `details` are for the audit record."""
    admin, permit = context.admin, context.permit
    for number, target in enumerate(dict.fromkeys(targets)):
        permit.changes.add(
            PurgeRow(
                project_id=project,
                id=f"{permit.decision_id}/{number}",
                table=target.table,
                column=target.edits,
                target=target.lookup,
                last_position=target.last_position,
            )
        )
    permit.changes.add(admin.store.audit_row("BeginPurge", {"decision_id": permit.decision_id, **details}))
    await permit.changes.commit()
    admin.approvals.previews.clear()  # A call that waits for approval may quote it.
    deleted = await asyncio.shield(finish_or_report(admin.store, admin.indexes.forget))
    report: Purged = {"may_remain_in": unknown_files(admin.store.folder)}
    if deleted:
        report["deleted"] = deleted
    return report
