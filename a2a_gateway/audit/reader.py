"""Audit rows wherever they are: in the database, or in the Parquet files that old ones move to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from a2a_gateway._lib.cancellation import interruptible, raise_if_cancelled
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.errors import GatewayError
from a2a_gateway.store.database import STREAMING_MEMORY_BYTES, Cursor, Database, connect, file_pattern, select_rows
from a2a_gateway.store.errors import describe
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.tables import Row

PAGE_ROWS = 4096
SAME_ROWS = "<same rows>"
"""In a condition: the database or the archive that is being searched, and a WHERE to add to."""


class AuditArchiveRow(Row, kw_only=True):
    """A Parquet file with the audit rows from position `first` up to, but without, `end`."""

    TABLE = "audit_archives"
    SHARED = True

    file: str
    first: int
    end: int
    latest: str
    """The time of its newest record."""


class ArchiveUnreadable(GatewayError):
    pass


def archive_folder(folder: DataFolder) -> Path:
    return folder.root / "archive"


@contextmanager
def open_archive(path: Path) -> Iterator[tuple[Cursor, str]]:
    """A cursor and the file as a FROM clause. Apart from the store's, so its faults are not taken for the store's."""
    try:
        with closing(connect(":memory:", STREAMING_MEMORY_BYTES)) as cursor, interruptible(cursor.interrupt):
            cursor.execute("SET temp_directory = ''")
            yield cursor, f"read_parquet({file_pattern(path)}, hive_partitioning = false)"
    except (duckdb.Error, UnicodeDecodeError) as error:
        fault = describe(error) if path.exists() else "it is missing"
        raise ArchiveUnreadable(f"the archive {path.name} cannot be read: {fault}") from None


class AuditReader:
    """For use in a thread. A `condition` is the program's own SQL; values go in `parameters`."""

    def __init__(self, database: Database, folder: DataFolder) -> None:
        self.database, self._folder = database, folder
        self.archives = database.rows(AuditArchiveRow, "ORDER BY position")
        self.archived_end = self.archives[-1].end if self.archives else 0

    def skip_archives_before(self, time: str | None) -> None:
        self.archives = [archive for archive in self.archives if archive.latest >= (time or "")]

    def newest(self, condition: str, parameters: Sequence[Any], count: int, *, first: int = 0) -> list[AuditRow]:
        """Up to `count` rows at or after position `first`, newest first."""
        rows: list[AuditRow] = []
        for archive in (None, *reversed(self.archives)):
            if len(rows) < count and (archive is None or archive.end > first):
                with self._part(archive) as (cursor, source):
                    clauses = f"{source} AND position >= {first} AND ({condition.replace(SAME_ROWS, source)})"
                    clauses += f" ORDER BY position DESC LIMIT {count - len(rows)}"
                    rows += select_rows(cursor, AuditRow, clauses, parameters)
        return rows

    def grouped(
        self, columns: str, condition: str, parameters: Sequence[Any], order: str = "ALL"
    ) -> Iterator[tuple[Any, ...]]:
        """`columns` has aggregates, and the rest are grouped by. A group can come once from each archive."""
        for archive in (*self.archives, None):
            with self._part(archive) as (cursor, source):
                rows = f"{source} AND ({condition.replace(SAME_ROWS, source)})"
                query = f"SELECT {columns} FROM {rows} GROUP BY ALL ORDER BY {order}"
                yield from cursor.execute(query, parameters).fetchall()

    def pages(
        self, first: int = 0, end: int | None = None, *, on_unreadable: Callable[[str], None] | None = None
    ) -> Iterator[list[AuditRow]]:
        """Every row from position `first` up to `end`, in order, in bounded memory."""
        for archive in (*self.archives, None):
            if archive is None or (archive.end > first and (end is None or archive.first < end)):
                try:
                    yield from self._pages_of(archive, first, end)
                except ArchiveUnreadable as error:
                    if on_unreadable is None:
                        raise
                    on_unreadable(str(error))

    def _pages_of(self, archive: AuditArchiveRow | None, start: int, end: int | None) -> Iterator[list[AuditRow]]:
        with self._part(archive) as (cursor, source):
            source += " AND position >= ?" if end is None else f" AND position < {end} AND position >= ?"
            while (
                start := cursor.execute(f"SELECT min(position) FROM {source}", [start]).fetchall()[0][0]
            ) is not None:
                raise_if_cancelled()
                yield select_rows(
                    cursor, AuditRow, f"{source} AND position < ? ORDER BY position", [start, start + PAGE_ROWS]
                )
                start += PAGE_ROWS

    @contextmanager
    def _part(self, archive: AuditArchiveRow | None) -> Iterator[tuple[Cursor, str]]:
        """Each position is read from one place only: a recovery can put archived rows back in the database."""
        if archive is None:
            with self.database.cursor() as cursor:
                yield cursor, f"{AuditRow.TABLE} WHERE position >= {self.archived_end}"
        else:
            path = archive_folder(self._folder) / Path(archive.file).name
            with open_archive(path) as (cursor, file):
                yield cursor, f"{file} WHERE position >= {archive.first} AND position < {archive.end}"
