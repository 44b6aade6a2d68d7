"""Looking after the store."""

import asyncio
from typing import Literal, TypedDict, cast

from a2a_gateway._lib.shares import share_lock
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.admin.purge import Purged, erase, target_of
from a2a_gateway.admin.store_usage import DiskReport, UsageSummary, disk_report, usage_summary
from a2a_gateway.policy.vocabulary import EXPORT_RECORDS, PURGE_RECORD, READ_STATUS, SNAPSHOT_STORE
from a2a_gateway.skills.records import export_and_purge
from a2a_gateway.skills.records.rows import RecordKey, RecordRow, not_found
from a2a_gateway.skills.skill import ResourceName
from a2a_gateway.store import inspection
from a2a_gateway.store.database import Database
from a2a_gateway.store.export import ExportFile, ExportFormat
from a2a_gateway.store.snapshot_schedule import snapshot_now


class ExportArguments(Arguments, kw_only=True):
    format: ExportFormat = "jsonl"
    project: str | None = None
    """Default: every project."""
    history: bool = False
    """Every version, and not only the current ones."""


class PurgeArguments(Arguments, kw_only=True):
    project: ResourceName
    collection: ResourceName
    key: RecordKey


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


async def status(context: AdminContext, _: Arguments) -> StoreStatus:
    admin = context.admin
    report = await inspection.status(admin.store)
    return cast(StoreStatus, report | {"usage": usage_summary(admin), "disk": disk_report(admin)})


async def verify(context: AdminContext, _: Arguments) -> StoreVerification:
    report = await inspection.verify_running(context.admin.store)
    context.permit.details["problems"] = report["problems"]
    return cast(StoreVerification, report)


async def snapshot(context: AdminContext, _: Arguments) -> Snapshot:
    await context.admin.checkpoint_signer.seal()  # So that a restore from it finds its audit records signed.
    taken = await asyncio.shield(snapshot_now(context.admin.store))
    context.permit.details["snapshot"] = taken.path.name
    return cast(Snapshot, inspection.describe_snapshot(taken.path))


async def export(context: AdminContext, chosen: ExportArguments) -> ExportFile:
    store = context.admin.store

    def write(database: Database) -> ExportFile:
        pages = export_and_purge.export_pages(database, chosen.project, history=chosen.history)
        return export_and_purge.EXPORTER.write(store, pages, chosen.format)

    async with share_lock(store.maintenance_lock), store.maintenance_lock:
        return await store.long_scan(write)


async def purge(context: AdminContext, target: PurgeArguments) -> PurgedRecord:
    store, permit, key = context.admin.store, context.permit, (target.project, target.collection, target.key)
    current = await export_and_purge.delete_for_purge(store, permit.changes, context.principal, permit.decision_id, key)
    values = await target_of(store, RecordRow, key, current, "value")
    if values is None:
        raise not_found()
    details = {"collection": f"{key[0]}/{key[1]}", "last_written_in": current and current.decision_id}
    return {"versions": current.version if current else 0, **await erase(context, key[0], [values], details)}


OPERATIONS = (
    AdminOperation(
        "GET", "store", READ_STATUS, Arguments, status, summary="Show the store's tables, sizes and snapshots"
    ),
    AdminOperation(
        "POST", "store/verify", READ_STATUS, Arguments, verify, summary="Check that every part of the store can be read"
    ),
    AdminOperation(
        "POST", "store/snapshot", SNAPSHOT_STORE, Arguments, snapshot, summary="Take a snapshot of the store"
    ),
    AdminOperation(
        "GET", "store/export", EXPORT_RECORDS, ExportArguments, export, summary="Download the store's records"
    ),
    AdminOperation(
        "POST", "store/purge", PURGE_RECORD, PurgeArguments, purge, summary="Erase every version of a record"
    ),
)
