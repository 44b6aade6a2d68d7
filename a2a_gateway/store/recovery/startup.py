"""Making a store, and starting one with everything that it acknowledged."""

import logging
import math
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import msgspec

from a2a_gateway._lib.files import replace_file, sync_path
from a2a_gateway.errors import StoreDamaged
from a2a_gateway.store.database import ApplyProgress, Database, wal_files
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.journal.files import Journal, first_sequence, segments
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.journal.scan import JournalScan, describe_frames, scan_journal
from a2a_gateway.store.journal.watermark import JournalWatermark, WatermarkFile, read_watermark
from a2a_gateway.store.recovery.rebuild import WHAT_TO_DO, RecoveryCandidate, StoreRebuilder
from a2a_gateway.store.recovery.replay import upgrade
from a2a_gateway.store.schema import StoreSchema
from a2a_gateway.store.snapshots import snapshots, take_snapshot
from a2a_gateway.store.tables import EpochRow, Row, number_rows

log = logging.getLogger(__name__)

RECOVERY_ACTION = "RecoverStore"

# A start reads this much of the journal's end, and after a crash a database of up to this size, so that its time does
# not grow with the store. A read that meets damage repairs it, and each snapshot reads all of both.
START_READ_BYTES = 256 * 2**20


def new_epoch(schema: StoreSchema, *, number: int, fence_floor: int, positions: dict[str, int]) -> EpochRow:
    return EpochRow(
        id=secrets.token_hex(16),
        number=number,
        began_at=time.time(),
        fence_floor=fence_floor,
        first_positions=msgspec.json.encode(positions),
        layout=msgspec.json.encode(schema.layout),
    )


def create_store(rebuilder: StoreRebuilder) -> None:
    folder, schema = rebuilder.folder, rebuilder.schema
    folder.make()
    epoch = new_epoch(schema, number=1, fence_floor=0, positions={})
    nothing = ApplyProgress(0, schema.format, epoch.id)
    candidate = RecoveryCandidate(rebuilder.open_empty(schema.layout, nothing), nothing, "nothing", 0)
    _append(rebuilder, candidate, [epoch])
    rebuilder.promote(candidate).close()
    mark_closed(folder, candidate.progress)


def mark_closed(folder: DataFolder, progress: ApplyProgress) -> None:
    with closing(WatermarkFile(folder.watermark)) as watermark:
        watermark.settle(progress.format, progress.epoch, progress.sequence, closed_cleanly=True)


def scan_store(
    folder: DataFolder, schema: StoreSchema, most_bytes: float = math.inf
) -> tuple[JournalWatermark | None, JournalScan]:
    """What the files beside the database say of it. Nothing is changed."""
    mark = read_watermark(folder.watermark)
    scan = scan_journal(segments(folder.journal), mark.epoch if mark else None, most_bytes)
    schema.refuse_newer(max(scan.format, mark.format if mark else 0))
    return mark, scan


def last_acknowledged(mark: JournalWatermark | None, scan: JournalScan) -> tuple[str, int]:
    """The epoch and frame that the store must reach. Raises StoreDamaged where that cannot be known."""
    if scan.epoch is None:
        raise StoreDamaged(f"the store has no journal, as a backup has none, so it may be out of date.\n{WHAT_TO_DO}")
    if mark and mark.is_exact:
        return scan.epoch, max(scan.last, mark.sequence)
    _require_whole_tail(scan, max(scan.implied_last, mark.sequence if mark else 0))
    return scan.epoch, scan.last


def _require_whole_tail(scan: JournalScan, known: int) -> None:
    if known > scan.last:
        raise StoreDamaged(
            f"the journal has lost its end: {describe_frames(scan.last + 1, known)}, and perhaps more.\n{WHAT_TO_DO}"
        )


def recover(rebuilder: StoreRebuilder) -> tuple[Database, ApplyProgress]:
    """Each step can be cut short by a crash, and the next start then does it again."""
    folder, schema = rebuilder.folder, rebuilder.schema
    mark, scan = scan_store(folder, schema, START_READ_BYTES)
    epoch, end = last_acknowledged(mark, scan)
    folder.make()
    for segment in segments(folder.journal)[-1:]:
        sync_path(segment)  # Its last frame may be only in memory, and is about to be relied on.

    was_clean = bool(mark and mark.closed_cleanly and not wal_files(folder.database))
    is_large = folder.database.exists() and folder.database.stat().st_size > START_READ_BYTES
    candidate = rebuilder.find(epoch, end, check="none" if was_clean else "count" if is_large else "read")
    try:
        if candidate.progress.sequence > end:
            _require_whole_tail(scan, candidate.progress.sequence)
        journal_faults = find_journal_faults(folder, scan, end)
        candidate.findings += _silent_losses(folder, mark, candidate) + journal_faults
        if scan.torn and scan.last == end:
            candidate.findings.append("the journal's last entry was half written, never acknowledged, and is dropped")

        events = [] if was_clean and not candidate.findings else [(RECOVERY_ACTION, recovery_details(candidate))]
        events += _migrate(rebuilder, candidate, max(scan.format, mark.format if mark else 0))
        _drop_torn_tail(folder, scan)
        old_segments = [segment for segment in segments(folder.journal) if first_sequence(segment) <= end]
        if events:
            rows = [schema.audit_row(action, details, epoch) for action, details in events]
            _append(rebuilder, candidate, rows, new_segment=bool(journal_faults))
        database = candidate.database = rebuilder.promote(candidate)

        for orphan in set(snapshots(folder)) - set(snapshots(folder, epoch)):  # As a restore that was cut short leaves.
            folder.move_aside(orphan.path)
        if journal_faults:  # From here on a snapshot does the work of the damaged journal.
            take_snapshot(database, folder)
            for segment in old_segments:
                folder.move_aside(segment)
    except BaseException:
        rebuilder.abandon(candidate.database)
        raise
    return database, candidate.progress


def find_journal_faults(folder: DataFolder, scan: JournalScan, end: int) -> list[str]:
    faults = [f"journal: {damage}" for damage in scan.damage]
    if scan.last < end:
        faults.append(f"journal: {describe_frames(scan.last + 1, end)} cannot be read")
    newest = max((snapshot.sequence for snapshot in snapshots(folder, scan.epoch)), default=0)
    if scan.first > newest + 1:
        faults.append(f"journal: it begins at frame {scan.first}, and no snapshot holds all before that")
    return faults


def recovery_details(candidate: RecoveryCandidate) -> dict[str, Any]:
    """For the audit record. It also tells the log."""
    replayed = candidate.progress.sequence - candidate.began_at
    for finding in candidate.findings:
        log.error("STORE DAMAGE: %s", finding)
    log.warning("the store is recovered from %s and %d journal frames", candidate.source, replayed)
    return {"source": candidate.source, "replayed_frames": replayed, "findings": candidate.findings}


def _silent_losses(folder: DataFolder, mark: JournalWatermark | None, candidate: RecoveryCandidate) -> list[str]:
    if mark is None:
        return [f"{folder.watermark.name} is missing or damaged, so the journal's own end is trusted"]
    if candidate.database.path == folder.database and candidate.began_at < mark.folded:
        return [f"DuckDB had silently lost {describe_frames(candidate.began_at + 1, mark.folded)}, now replayed"]
    return []


def _migrate(
    rebuilder: StoreRebuilder, candidate: RecoveryCandidate, journal_format: int
) -> list[tuple[str, dict[str, Any]]]:
    schema = rebuilder.schema
    if candidate.progress.format < schema.format:
        take_snapshot(candidate.database, rebuilder.folder)
        candidate.progress = upgrade(candidate.database, candidate.progress, schema)
    # By the journal's format, so that a crash between a migration and its record does not lose the record.
    if journal_format == schema.format:
        return []
    log.warning("the store is migrated from format %d to %d", journal_format, schema.format)
    return [("MigrateStore", {"from": journal_format, "to": schema.format, "rows": candidate.progress.counts})]


def _drop_torn_tail(folder: DataFolder, scan: JournalScan) -> None:
    for segment, start in scan.torn.items():
        replace_file(folder.place_aside(f"{segment.name}.tail"), segment.read_bytes()[start:], 0o600)
        os.truncate(segment, start)
        sync_path(segment)


def _append(
    rebuilder: StoreRebuilder, candidate: RecoveryCandidate, rows: Sequence[Row], *, new_segment: bool = False
) -> None:
    progress = candidate.progress
    number_rows(rows, progress.positions)
    frame = JournalFrame.of(progress.epoch, progress.sequence + 1, rows, progress.format)
    write_frame(rebuilder, frame, new_segment=new_segment)
    candidate.progress = candidate.database.fold([frame], progress)


def write_frame(rebuilder: StoreRebuilder, frame: JournalFrame, *, new_segment: bool = False) -> None:
    """For when there is no writer yet."""
    with (
        closing(WatermarkFile(rebuilder.folder.watermark)) as watermark,
        closing(Journal(rebuilder.folder.journal, watermark, rebuilder.settings.segment_bytes)) as journal,
    ):
        if new_segment:
            journal.close()
        journal.append(frame)
