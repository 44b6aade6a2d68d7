"""Erasing what an entry, a document or an event says, from the store's files and the search index."""

import asyncio
from typing import TypedDict

from a2a_gateway.gate.admin.operation import Errand
from a2a_gateway.store.purge import PurgeRow, finish_purges
from a2a_gateway.store.tables import Row


class Purged(TypedDict):
    may_remain_in: list[str]
    """Damaged files that were set aside, which a purge does not rewrite."""


async def erase(errand: Errand, project: str, row: Row, what: str, *more_columns: str) -> Purged:
    """With the rows before it that have its key. It commits what the errand has added so far."""
    admin, permit = errand.admin, errand.permit
    permit.changes.add(
        PurgeRow(
            project_id=project,
            id=permit.decision_id,
            table=row.TABLE,
            column=" ".join([row.LARGE, *more_columns]),
            target=row.lookup or b"",
            last_position=row.position,
        )
    )
    permit.changes.add(admin.store.audit_row("BeginPurge", {"decision_id": permit.decision_id, row.TABLE: what}))
    await permit.changes.commit()

    async def finish() -> None:
        await admin.indexes.forget()
        await finish_purges(admin.store)

    await asyncio.shield(finish())
    return {"may_remain_in": admin.store.folder.files_set_aside()}
