"""Snapshots are whole copies of the tables in data/snapshots/. Each is a DuckDB file that has been read back."""

from pathlib import Path
from typing import NamedTuple

from a2a_gateway._lib.files import move, sync_path
from a2a_gateway.store.database import Database
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.journal.files import segments_within


class SnapshotFile(NamedTuple):
    """A snapshot file is named after its last frame and its epoch."""

    path: Path

    @property
    def sequence(self) -> int:
        """The last frame that the snapshot holds."""
        return int(self.path.name[:20])


def snapshots(folder: DataFolder, epoch: str | None = None) -> list[SnapshotFile]:
    """Return the snapshots, oldest first."""
    return [SnapshotFile(path) for path in sorted(folder.snapshots.glob("[0-9]" * 20 + f"-{epoch or '*'}.duckdb"))]


def take_snapshot(database: Database, folder: DataFolder) -> SnapshotFile:
    with folder.draft() as draft:
        progress = database.copy_to(draft)
        target = folder.snapshots / f"{progress.sequence:020d}-{progress.epoch}.duckdb"
        move(draft, target)
    return SnapshotFile(target)


def prune(folder: DataFolder, epoch: str, keep: int) -> None:
    """Delete the oldest snapshots, and the journal segments that no remaining snapshot needs."""
    existing = snapshots(folder, epoch)
    if len(existing) < keep:
        return  # Until there are enough, the journal's own beginning stands in for one.
    for snapshot in existing[:-keep]:
        snapshot.path.unlink()
    sync_path(folder.snapshots)
    for segment in segments_within(folder.journal, existing[-keep].sequence):
        segment.unlink()
        sync_path(folder.journal)  # One by one, so that a crash cannot leave a gap.
