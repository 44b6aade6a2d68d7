"""data/snapshots/: whole copies of the tables as DuckDB files, each read back before it counts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from a2a_gateway._lib.files import move, sync_path
from a2a_gateway.store.database import (
    PROGRESS_TABLE,
    THREAD_MEMORY_BYTES,
    ApplyProgress,
    Database,
    check_count,
    create_progress_table,
    fingerprint,
    new_fold_id,
    open_to_read,
    path_literal,
    read_progress,
    table_names,
    wal_files,
)
from a2a_gateway.store.errors import DatabaseInconsistent
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.journal.files import first_sequence, segments


@dataclass(frozen=True)
class SnapshotFile:
    path: Path

    @property
    def sequence(self) -> int:
        """The last frame that it holds."""
        return int(self.path.name[:20])


def snapshots(folder: DataFolder, epoch: str | None = None) -> list[SnapshotFile]:
    """Oldest first."""
    return [SnapshotFile(path) for path in sorted(folder.snapshots.glob("[0-9]" * 20 + f"-{epoch or '*'}.duckdb"))]


def take_snapshot(database: Database, folder: DataFolder) -> SnapshotFile:
    with draft_in(folder) as draft:
        progress = copy_tables(database, draft)
        target = folder.snapshots / f"{progress.sequence:020d}-{progress.epoch}.duckdb"
        move(draft, target)
    return SnapshotFile(target)


def prune(folder: DataFolder, epoch: str, keep: int) -> None:
    """Drop the oldest snapshots, and the journal segments that even the oldest one left has no need of."""
    existing = snapshots(folder, epoch)
    if len(existing) < keep:
        return  # Until there are enough, the journal's own beginning stands in for one.
    for snapshot in existing[:-keep]:
        snapshot.path.unlink()
    sync_path(folder.snapshots)
    for segment, successor in pairwise(segments(folder.journal)):
        if first_sequence(successor) <= existing[-keep].sequence + 1:
            segment.unlink()
            sync_path(folder.journal)  # One by one, so that a crash cannot leave a gap.


def copy_tables(database: Database, target: Path, changes: Mapping[str, str] | None = None) -> ApplyProgress:
    """Copy the tables as of one moment, while writes go on, into a new file.

    `changes` gives a table a SELECT to copy in its place. The copy has none of the original's folds, so that no key
    index that followed the original is taken for the copy's.
    """
    expected = {}
    with database.cursor() as cursor:
        cursor.execute(f"ATTACH {path_literal(target)} AS {target.stem} (READ_WRITE)")
    try:
        with database.transaction() as cursor:
            progress = replace(read_progress(cursor), fold_id=new_fold_id())
            create_progress_table(cursor, progress, target.stem)
            for table in sorted(set(table_names(cursor)) - {PROGRESS_TABLE}):
                source = f"({changes[table]})" if changes and table in changes else f'"{table}"'
                expected[table] = fingerprint(cursor, source)
                check_count(progress, table, expected[table][0])
                cursor.execute(f'CREATE TABLE {target.stem}."{table}" AS FROM {source}')
    finally:
        database.query(f"DETACH {target.stem}")
    with open_to_read(target, THREAD_MEMORY_BYTES) as copy, copy.cursor() as cursor:
        found = {table: fingerprint(cursor, f'"{table}"') for table in expected}
        if wal_files(target) or (found, read_progress(cursor)) != (expected, progress):
            raise DatabaseInconsistent("a copy of the tables did not read back as it was written")
    sync_path(target)
    return progress


@contextmanager
def draft_in(folder: DataFolder) -> Iterator[Path]:
    """A path to build a file at. Whatever is still there at the end is removed."""
    draft = folder.new_draft()
    try:
        yield draft
    finally:
        discard(draft)


def discard(draft: Path) -> None:
    for path in (*wal_files(draft), draft):
        path.unlink(missing_ok=True)
