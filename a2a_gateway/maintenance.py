"""The background jobs of a running gateway: audit checkpoints, snapshots, retention and the disk's reserve."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from a2a_gateway._lib import clock
from a2a_gateway._lib.periodic import repeating
from a2a_gateway.audit.archiving import archive_old_records
from a2a_gateway.audit.checkpoints import CheckpointSigner
from a2a_gateway.audit.log import SUMMARY_POLL_SECONDS, AuditLog
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.config.settings import Settings
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills.memory.notes import NoteRow
from a2a_gateway.store.disk import SAMPLE_SECONDS, DiskMonitor
from a2a_gateway.store.purge import resume_purges
from a2a_gateway.store.retention import drop_rows, expiry_conditions
from a2a_gateway.store.snapshot_schedule import snapshot_if_due
from a2a_gateway.store.store import Store
from a2a_gateway.store.usage_recount import ExpiredUsageJob

_SNAPSHOT_POLL_SECONDS = 5
_DISK_POLL_SECONDS = 1
_EXPIRY_POLL_SECONDS = 2
_FIRST_RETENTION_SECONDS = 60  # Soon, for a gateway that never stays up for a whole period.


@asynccontextmanager
async def run_maintenance(
    store: Store,
    indexes: SearchIndexes,
    audit: AuditLog,
    signer: CheckpointSigner,
    disk: DiskMonitor,
    failing_jobs: dict[str, str],
    settings: Settings,
) -> AsyncIterator[None]:
    """Run the jobs while the block lasts. `failing_jobs` gets the cause of each failure that `status` reports."""

    async def retain() -> None:
        await resume_purges(store, indexes.forget)
        async with store.maintenance_lock:
            if (now := clock.read().retention_time) is None:
                return
            old = now - settings.audit.archive_after_seconds
            archived = await archive_old_records(store, signer, old, settings.audit.archive_after_records)
            await drop_rows(store, {AuditRow: archived, **expiry_conditions(store.schema.tables, now, settings)})

    async def resume_after_full_disk() -> None:
        if disk.has_room_again():
            await resume_purges(store, indexes.forget)

    reported = partial(repeating, failures=failing_jobs)
    snapshot_seconds = min(settings.store.snapshot_seconds, _SNAPSHOT_POLL_SECONDS)
    period = settings.store.retention_seconds
    try:
        async with (
            repeating("writing audit summaries", audit.summarise_if_due, SUMMARY_POLL_SECONDS),
            reported("signing the audit log", signer.sign, settings.audit.checkpoint_seconds),
            reported("a snapshot", lambda: snapshot_if_due(store), snapshot_seconds),
            reported("retention", retain, period, first_after=min(period, _FIRST_RETENTION_SECONDS)),
            repeating("counting expired notes", ExpiredUsageJob(store, NoteRow).run_if_due, _EXPIRY_POLL_SECONDS),
            repeating("keeping the disk's reserve", disk.keep_reserve, _DISK_POLL_SECONDS, first_after=0),
            repeating("resuming purges", resume_after_full_disk, _DISK_POLL_SECONDS),
            repeating("measuring the store's growth", disk.sample_growth, SAMPLE_SECONDS),
        ):
            yield
    finally:
        with suppress(Refusal, GatewayError, OSError):
            await audit.write_summary()
            await signer.sign()
