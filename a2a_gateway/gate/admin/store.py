"""Looking after the store."""

import asyncio
from typing import Literal, TypedDict, cast

from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation, Timestamp
from a2a_gateway.gate.admin.purging import Purged, erase, target_of
from a2a_gateway.gate.admin.usage import DiskReport, UsageSummary, disk_report, usage_summary
from a2a_gateway.policy.vocabulary import EXPORT_RECORDS, PURGE_RECORD, READ_STATUS, SNAPSHOT_STORE
from a2a_gateway.shares import own_queue_for
from a2a_gateway.skills import record_admin
from a2a_gateway.skills.records import Key, RecordRow, not_found
from a2a_gateway.skills.skill import ResourceName
from a2a_gateway.store import inspection
from a2a_gateway.store.database import Database
from a2a_gateway.store.export import Export, ExportFormat
from a2a_gateway.store.upkeep import snapshot_now


class ExportArguments(Arguments, kw_only=True):
    format: ExportFormat = "jsonl"
    project: str | None = None
    """Default: every project."""
    history: bool = False
    """Every version, and not only the current ones."""


class PurgeArguments(Arguments, kw_only=True):
    project: ResourceName
    collection: ResourceName
    key: Key


class Table(TypedDict):
    name: str
    scope: Literal["shared", "project"]
    rows: int


class Snapshot(TypedDict):
    file: str
    bytes: int
    taken_at: Timestamp


class StoreStatus(TypedDict):
    format: int
    epoch: int
    frames: int
    database_bytes: int
    journal_bytes: int
    key_index_bytes: int
    tables: list[Table]
    snapshots: list[Snapshot]
    set_aside: list[str]
    """Damaged files that recovery has kept."""
    usage: UsageSummary
    disk: DiskReport


class StoreVerification(TypedDict):
    ok: bool
    problems: list[str]
    rows: int
    frames: int
    snapshots: int


class PurgedRecord(Purged):
    """The outcome of purging one record."""

    versions: int
    """0 for a record that a restore had dropped."""


async def status(errand: Errand, _: Arguments) -> StoreStatus:
    admin = errand.admin
    report = await inspection.status(admin.store)
    return cast(StoreStatus, report | {"usage": usage_summary(admin), "disk": disk_report(admin)})


async def verify(errand: Errand, _: Arguments) -> StoreVerification:
    report = await inspection.verify_running(errand.admin.store)
    errand.permit.details["problems"] = report["problems"]
    return cast(StoreVerification, report)


async def snapshot(errand: Errand, _: Arguments) -> Snapshot:
    await errand.admin.sealer.seal()  # So that a restore from it finds its audit records signed.
    taken = await asyncio.shield(snapshot_now(errand.admin.store))
    errand.permit.details["snapshot"] = taken.path.name
    return cast(Snapshot, inspection.describe_snapshot(taken.path))


async def export(errand: Errand, chosen: ExportArguments) -> Export:
    store = errand.admin.store

    def write(database: Database) -> Export:
        pages = record_admin.export_pages(database, chosen.project, history=chosen.history)
        return record_admin.EXPORTER.write(store, pages, chosen.format)

    async with own_queue_for(store.chore), store.chore:
        return await store.long_scan(write)


async def purge(errand: Errand, target: PurgeArguments) -> PurgedRecord:
    store, permit, key = errand.admin.store, errand.permit, (target.project, target.collection, target.key)
    current = await record_admin.delete_for_purge(store, permit.changes, errand.principal, permit.decision_id, key)
    values = await target_of(store, RecordRow, key, current, "value")
    if values is None:
        raise not_found()
    details = {"collection": f"{key[0]}/{key[1]}", "last_written_in": current and current.decision_id}
    return {"versions": current.version if current else 0, **await erase(errand, key[0], [values], details)}


OPERATIONS = (
    Operation("GET", "store", READ_STATUS, Arguments, status, summary="Show the store's tables, sizes and snapshots"),
    Operation(
        "POST", "store/verify", READ_STATUS, Arguments, verify, summary="Check that every part of the store can be read"
    ),
    Operation("POST", "store/snapshot", SNAPSHOT_STORE, Arguments, snapshot, summary="Take a snapshot of the store"),
    Operation("GET", "store/export", EXPORT_RECORDS, ExportArguments, export, summary="Download the store's records"),
    Operation("POST", "store/purge", PURGE_RECORD, PurgeArguments, purge, summary="Erase every version of a record"),
)
