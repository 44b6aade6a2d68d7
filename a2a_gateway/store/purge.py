"""Removing a value from every file that the store keeps, for the day a secret gets in.

The intent is journalled first and each step can be repeated, so a purge that a crash cut short is finished
at the next start.
"""

import asyncio
import logging
import shutil
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.files import move, replace_file, sync_data
from a2a_gateway.store.database import Database, Progress, logs_of, open_to_read
from a2a_gateway.store.faults import DATABASE_ERRORS, describe, is_damage
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.frames import Frame, read_frames
from a2a_gateway.store.journal import segments
from a2a_gateway.store.rebuild import close_whole
from a2a_gateway.store.snapshots import copy_tables, draft_in, snapshots
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, pieces_table

log = logging.getLogger(__name__)


class PurgeRow(Row, kw_only=True):
    """Sets `column` to NULL in the rows of `table` that have the lookup `target`, up to `last_position`."""

    TABLE = "purges"
    KEY = ("id",)

    project_id: str
    id: str
    table: str
    column: str
    """Or several, with spaces between. A large one comes first."""
    target: bytes
    last_position: int
    finished_at: float | None = None

    def covers(self, table: str, row: dict[str, Any]) -> bool:
        return table == self.table and row["lookup"] == self.target and row["position"] <= self.last_position

    def select(self) -> dict[str, str]:
        covered = f"lookup = from_hex('{self.target.hex()}') AND position <= {self.last_position}"
        its_pieces = f'position IN (SELECT position FROM "{self.table}" WHERE {covered})'
        columns = self.column.split()
        return {
            self.table: _without(self.table, columns, covered),
            pieces_table(self.table): _without(pieces_table(self.table), columns[:1], its_pieces),
        }


def _without(table: str, columns: list[str], condition: str) -> str:
    cleared = ", ".join(f'CASE WHEN {condition} THEN NULL ELSE "{each}" END AS "{each}"' for each in columns)
    return f'SELECT * REPLACE ({cleared}) FROM "{table}"'


async def unfinished_purges(store: Store) -> list[PurgeRow]:
    clauses = "WHERE id NOT IN (SELECT id FROM purges WHERE finished_at IS NOT NULL) ORDER BY position"
    return await store.select(PurgeRow, clauses)


async def finish_purges(store: Store) -> None:
    async with store.chore:
        for purge in await unfinished_purges(store):
            await _carry_out(store, purge)


async def resume_purges(store: Store) -> None:
    """One that is held up, as by a full disk, must not keep the gateway from starting."""
    try:
        await finish_purges(store)
    except (Refusal, OSError, *DATABASE_ERRORS) as error:
        log.error("A PURGE IS NOT FINISHED, and will be tried again: %s", describe(error))


def purges_to_repeat(folder: DataFolder, kept: Progress) -> list[Row]:
    """The purges that a restore would otherwise undo, as far as the journal still tells of them."""
    frames = (item for path in segments(folder.journal) for item in read_frames(path.read_bytes()))
    rows = (
        row for frame in frames if isinstance(frame, Frame) for table, row in frame.rows() if table == PurgeRow.TABLE
    )
    # Later positions will be used again, by values that nobody asked to purge.
    return [
        msgspec.structs.replace(purge, last_position=min(purge.last_position, kept.positions.get(purge.table, 0) - 1))
        for purge in (msgspec.convert(row, PurgeRow) for row in rows)
        if purge.finished_at is None and purge.position >= kept.positions.get(PurgeRow.TABLE, 0)
    ]


async def _carry_out(store: Store, purge: PurgeRow) -> None:
    folder = store.folder
    for segment in await store.writer.end_segment():
        await asyncio.to_thread(_clear_segment, folder, segment, purge)
    for snapshot in snapshots(folder):
        await asyncio.to_thread(_clear_snapshot, folder, snapshot.path, purge)
    # Last, since a recovery on the way would rebuild it from those.
    await store.follower.exclusively(lambda database, progress: _clear_database(folder, database, progress, purge))
    record = store.audit_row("FinishPurge", {"decision_id": purge.id, "may_remain_in": folder.files_set_aside()})
    await store.append(msgspec.structs.replace(purge, finished_at=time.time()), record, admitted=True)
    log.info("purge %s is finished", purge.id)


def _clear_segment(folder: DataFolder, segment: Path, purge: PurgeRow) -> None:
    content = segment.read_bytes()
    items = list(read_frames(content))
    frames = [item for item in items if isinstance(item, Frame)]
    if purge.target not in content and len(frames) == len(items):
        return
    cleared = [_cleared(frame, purge) for frame in frames]
    if len(frames) < len(items):  # Damaged bytes cannot be cleared, and are never deleted.
        log.error("STORE DAMAGE: journal: %s is damaged, and a copy is set aside", segment.name)
        replace_file(folder.place_aside(segment.name), content, 0o600)
    with draft_in(folder) as draft:
        with draft.open("wb") as file:
            file.writelines(frame.encode() for frame in cleared)
            file.flush()
            sync_data(file.fileno())
        move(draft, segment)


def _cleared(frame: Frame, purge: PurgeRow) -> Frame:
    if purge.target not in frame.payload:
        return frame
    nothing = dict.fromkeys(purge.column.split())
    rows = [(table, row | nothing if purge.covers(table, row) else row) for table, row in frame.rows()]
    return frame if rows == frame.rows() else replace(frame, payload=msgspec.msgpack.encode(rows))


def _clear_snapshot(folder: DataFolder, path: Path, purge: PurgeRow) -> None:
    with draft_in(folder) as draft:
        try:
            with open_to_read(path) as snapshot:
                copy_tables(snapshot, draft, purge.select())
        except DATABASE_ERRORS as error:
            if not is_damage(error):
                raise
            log.error("STORE DAMAGE: snapshot %s cannot be read, and is set aside", path.name)
            folder.move_aside(path)
        else:
            shutil.copystat(path, draft)  # A snapshot's time is its file's.
            move(draft, path)


def _clear_database(
    folder: DataFolder, database: Database, progress: Progress, purge: PurgeRow
) -> tuple[Database, Progress]:
    """Into a new file, because DuckDB leaves old values in the blocks that it frees."""
    with draft_in(folder) as draft:
        copy_tables(database, draft, purge.select())
        with closing(Database(draft, database.memory_bytes)) as successor:
            successor.rebuild_indexes()
            close_whole(successor)
        database.close()
        for log_file in logs_of(folder.database):
            log_file.unlink()
        move(draft, folder.database)
    return Database(folder.database, database.memory_bytes), progress
