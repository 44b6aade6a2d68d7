"""The running store's housekeeping: snapshots, and dropping rows that have expired."""

import asyncio
import logging
import time
from collections.abc import Mapping

from a2a_gateway.store.database import Database, Progress, check_count
from a2a_gateway.store.journal import first_sequence, segments
from a2a_gateway.store.recovery import RECOVERY_ACTION
from a2a_gateway.store.snapshots import Snapshot, prune, snapshots, take_snapshot
from a2a_gateway.store.store import Store
from a2a_gateway.store.survey import survey_journal
from a2a_gateway.store.tables import Row, pieces_table

log = logging.getLogger(__name__)

# A journal this long, or as long as the database if that is more, gets a snapshot early, to keep starts quick.
EARLY_SNAPSHOT_BYTES = 256 * 2**20
# Dropping rows rewrites a whole table, so it waits until this share of it can go.
WORTH_REBUILDING = 0.1


async def snapshot_now(store: Store) -> Snapshot:
    folder, epoch = store.folder, store.epoch.id
    async with store.chore:
        ended = await store.writer.end_segment()
        snapshot = await store.long_scan(lambda database: take_snapshot(database, folder))
        survey = await asyncio.to_thread(survey_journal, ended, epoch)
        faults = survey.damage + [f"{path.name} is damaged from byte {start}" for path, start in survey.torn.items()]
        if faults:
            log.error("STORE DAMAGE: journal: %s; the new snapshot holds all of it", "; ".join(faults))
            details = {"source": f"snapshot {snapshot.path.name}", "findings": [f"journal: {each}" for each in faults]}
            await store.append(store.audit_row(RECOVERY_ACTION, details), admitted=True)

        def tidy(database: Database, progress: Progress) -> tuple[Database, Progress]:
            for path in ended if faults else ():
                folder.move_aside(path)
            prune(folder, epoch, store.settings.snapshots_kept)
            return database, progress

        await store.follower.exclusively(tidy)  # So that no recovery is reading these files.
    log.info("took snapshot %s", snapshot.path.name)
    return snapshot


async def snapshot_if_due(store: Store) -> None:
    existing = snapshots(store.folder, store.epoch.id)
    sequence, taken_at = (
        (existing[-1].sequence, existing[-1].path.stat().st_mtime) if existing else (0, store.epoch.began_at)
    )
    journal_bytes = sum(
        path.stat().st_size for path in segments(store.folder.journal) if first_sequence(path) > sequence
    )
    is_long = journal_bytes > max(EARLY_SNAPSHOT_BYTES, store.folder.database.stat().st_size)
    if store.writer.sequence > sequence and (is_long or time.time() - taken_at >= store.settings.snapshot_seconds):
        await snapshot_now(store)


async def drop_rows(store: Store, unwanted: Mapping[type[Row], str]) -> None:
    """Rebuild tables without the rows that meet a condition. The caller holds `store.chore`.

    It is not journalled: a recovery may bring such rows back, so readers must not count on their absence.
    """

    def worthwhile(database: Database) -> dict[str, str]:
        selects = {}
        for row_type, condition in unwanted.items():
            table = row_type.TABLE
            [(total, dropped)] = database.query(f'SELECT count(*), count(*) FILTER ({condition}) FROM "{table}"')
            if dropped and dropped >= WORTH_REBUILDING * total:
                selects[table] = f'SELECT * FROM "{table}" WHERE NOT ({condition}) ORDER BY position'
                if row_type.LARGE:
                    kept, pieces = f'SELECT position FROM "{table}" WHERE NOT ({condition})', pieces_table(table)
                    selects[pieces] = f"SELECT * FROM {pieces} WHERE position IN ({kept})"
        return selects

    def rebuild(database: Database, progress: Progress) -> tuple[Database, Progress]:
        for table in selects:  # A rebuild takes the count as it finds it, so a wrong one must be caught first.
            check_count(progress, table, database.query(f'SELECT count(*) FROM "{table}"')[0][0])
        return database, database.rebuild_tables(selects, progress, may_drop_rows=True)

    selects = await store.long_scan(worthwhile)
    await store.follower.exclusively(rebuild)  # Even with none to drop, it trims DuckDB's own progress rows.


def superseded(row_type: type[Row]) -> str:
    """The condition for a row that a newer one with the same KEY has replaced."""
    return f'position NOT IN (SELECT max(position) FROM "{row_type.TABLE}" GROUP BY lookup)'
