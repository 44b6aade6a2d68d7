"""The audit reader reads rows from DuckDB, and from the Parquet archives that old rows move to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import duckdb

from a2a_gateway._lib.cancellation import interruptible, raise_if_cancelled
from a2a_gateway.audit.index_files import AuditIndexFile, remove_damaged
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.audit.search_columns import named_in, with_search_columns
from a2a_gateway.errors import GatewayError
from a2a_gateway.store.database import STREAMING_MEMORY_BYTES, Cursor, Database, connect, file_pattern, select_rows
from a2a_gateway.store.errors import describe
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.large_values import position_filter
from a2a_gateway.store.shared_files import SharedFiles
from a2a_gateway.store.tables import Row

T = TypeVar("T")
_SelectPage = Callable[[Cursor, str, Sequence[Any]], list[T]]

PAGE_ROWS = 4096
_NO_END, _MOST_LISTED = 2**62, 256
_MOST_RUN_FILES = 128
"""The index files that one query reads, which bounds its memory and its time."""


class AuditArchiveRow(Row, kw_only=True):
    """An archive row names a Parquet file with the audit rows from position `first` up to, but without, `end`."""

    TABLE = "audit_archives"
    SHARED = True

    file: str
    first: int
    end: int
    latest: str
    """The time of its newest record."""


class ArchiveUnreadable(GatewayError):
    """An audit archive is missing or damaged."""


class AuditIndexUnreadable(GatewayError):
    """A query of the audit index failed."""


class LogPart(NamedTuple):
    """A range of the log that one query searches: in index files, or else in an archive, or else in DuckDB."""

    first: int
    end: int
    archive: AuditArchiveRow | None = None
    files: Sequence[AuditIndexFile] = ()


@contextmanager
def open_parquet(*paths: Path) -> Iterator[tuple[Cursor, str]]:
    """Yield a cursor and the files as a FROM clause. A DuckDB of its own keeps their faults apart from the store's."""
    with closing(connect(":memory:", STREAMING_MEMORY_BYTES)) as cursor, interruptible(cursor.interrupt):
        cursor.execute("SET temp_directory = ''")
        yield cursor, f"read_parquet([{', '.join(map(file_pattern, paths))}], hive_partitioning = false)"


@contextmanager
def open_archive(path: Path) -> Iterator[tuple[Cursor, str]]:
    try:
        with open_parquet(path) as opened:
            yield opened
    except (duckdb.Error, UnicodeDecodeError) as error:
        fault = describe(error) if path.exists() else "it is missing"
        raise ArchiveUnreadable(f"the archive {path.name} cannot be read: {fault}") from None


@contextmanager
def open_index(files: Sequence[AuditIndexFile]) -> Iterator[tuple[Cursor, str]]:
    """Open index files. Any that is damaged is removed, so that the indexer writes it again."""
    if damaged := remove_damaged(files):
        raise AuditIndexUnreadable(f"{damaged[0]} is damaged or missing")
    try:
        with open_parquet(*(file.path for file in files)) as opened:
            yield opened
    except (duckdb.Error, UnicodeDecodeError) as error:
        remove_damaged(files, afresh=True)
        raise AuditIndexUnreadable(describe(error)) from None


def _at(positions: list[int]) -> str:
    """Return the condition for the rows at sorted positions. DuckDB skips by a plain list, but parses it slowly."""
    if len(positions) <= _MOST_LISTED:
        return position_filter(positions)
    return (
        f"position BETWEEN {positions[0]} AND {positions[-1]} AND position IN (SELECT unnest('{positions}'::BIGINT[]))"
    )


def _select_whole_rows(cursor: Cursor, source: str, parameters: Sequence[Any]) -> list[AuditRow]:
    return select_rows(cursor, AuditRow, source, parameters)


def _select_leaves(cursor: Cursor, source: str, parameters: Sequence[Any]) -> list[tuple[int, bytes]]:
    return cursor.execute(f"SELECT position, leaf FROM {source}", parameters).fetchall()


class AuditReader:
    """The reader searches DuckDB and the archives as one log. Its methods block, so they run in a thread.

    A `condition` is the program's own SQL; values go in `parameters`. It may name the search columns. If it reads
    the records themselves, it is slow on a large log, as it cannot use the index.
    """

    def __init__(self, database: Database, folder: DataFolder, shared: SharedFiles | None = None) -> None:
        self.database, self._folder, self._shared = database, folder, shared or SharedFiles()
        self.index: Sequence[AuditIndexFile] = ()
        self.archives = database.rows(AuditArchiveRow, "ORDER BY position")
        self.archived_end = self.archives[-1].end if self.archives else 0

    def path_of(self, archive: AuditArchiveRow) -> Path:
        """Return the archive's file, which a replica downloads first if its own is missing or damaged."""
        path = self._folder.archive / Path(archive.file).name
        try:
            self._shared.fetch_archive(path.name)
        except GatewayError as error:
            raise ArchiveUnreadable(f"the archive {path.name} cannot be read: {error}") from None
        return path

    def is_current(self) -> bool:
        """Whether no rows have moved to an archive since this reader was made."""
        return AuditReader(self.database, self._folder).archived_end == self.archived_end

    def skip_archives_before(self, time: str | None) -> None:
        self.archives = [archive for archive in self.archives if archive.latest >= (time or "")]

    def end(self) -> int:
        """Return the position after the newest row."""
        [(after,)] = self.database.query(f"SELECT coalesce(max(position) + 1, 0) FROM {AuditRow.TABLE}")
        return max(int(after), self.archived_end)

    def stored_parts(self, first: int = 0, end: int = _NO_END) -> list[LogPart]:
        """Return where the rows from position `first` up to `end` are kept, oldest first."""
        parts = [*(LogPart(each.first, each.end, each) for each in self.archives), LogPart(self.archived_end, _NO_END)]
        within = (LogPart(max(part.first, first), min(part.end, end), part.archive) for part in parts)
        return [part for part in within if part.first < part.end]

    def searched_parts(self, first: int = 0, end: int = _NO_END) -> list[LogPart]:
        """Return what `stored_parts` does, with each run of index files in place of the rows that it covers."""
        parts, first = list[LogPart](), max(first, self.stored_parts()[0].first)
        for file in self.index:
            if max(file.first, first) < min(file.end, end):
                if first < file.first:
                    parts += self.stored_parts(first, file.first)
                is_continued = parts and 0 < len(parts[-1].files) < _MOST_RUN_FILES
                run = parts.pop() if is_continued else LogPart(max(file.first, first), 0)
                parts.append(LogPart(run.first, first := min(file.end, end), files=[*run.files, file]))
        return parts + self.stored_parts(first, end)

    def newest(
        self, condition: str, parameters: Sequence[Any], count: int, *, first: int = 0, end: int = _NO_END
    ) -> list[AuditRow]:
        """Return up to `count` rows from position `first` up to `end`, newest first."""
        return self.rows_at(self.positions(condition, parameters, count, first=first, end=end))

    def positions(
        self, condition: str, parameters: Sequence[Any], count: int, *, first: int = 0, end: int = _NO_END
    ) -> list[int]:
        """Return the positions of the rows that `newest` returns."""
        found: list[int] = []
        for part in reversed(self._parts_for(condition, first, end)):
            if len(found) < count:
                with self._searching(part, condition) as (cursor, source):
                    query = f"SELECT position FROM {source} AND position < {end} AND ({condition})"
                    query += f" ORDER BY position DESC LIMIT {count - len(found)}"
                    found += (position for (position,) in cursor.execute(query, parameters).fetchall())
        return found

    def rows_at(self, positions: Sequence[int]) -> list[AuditRow]:
        """Return the rows at these positions, newest first."""
        rows: list[AuditRow] = []
        for part in reversed(self.stored_parts()):
            if wanted := sorted(each for each in positions if part.first <= each < part.end):
                with self.open_stored(part.archive) as (cursor, source):
                    clauses = f"{source} AND {_at(wanted)} ORDER BY position DESC"
                    rows += select_rows(cursor, AuditRow, clauses, ())
        return rows

    def grouped(
        self,
        columns: str,
        condition: str,
        parameters: Sequence[Any],
        order: str = "",
        *,
        first: int = 0,
        end: int = _NO_END,
    ) -> Iterator[tuple[Any, ...]]:
        """Yield aggregates, grouped by the other `columns`. A group can come once from each part of the log."""
        read, ordered = f"{columns} {condition}", f"ORDER BY {order}" if order else ""
        for part in self._parts_for(read, first, end):
            with self._searching(part, read) as (cursor, source):
                query = f"SELECT {columns} FROM {source} AND position < {end} AND ({condition}) GROUP BY ALL {ordered}"
                yield from cursor.execute(query, parameters).fetchall()

    def pages(
        self, first: int = 0, end: int | None = None, *, on_unreadable: Callable[[str], None] | None = None
    ) -> Iterator[list[AuditRow]]:
        """Yield every row from position `first` up to `end`, in order and in bounded memory."""
        return self._pages(_select_whole_rows, first, end, on_unreadable)

    def leaf_pages(self, first: int) -> Iterator[list[tuple[int, bytes]]]:
        """Yield only the position and the leaf of each row that `pages` would, which is several times quicker."""
        return self._pages(_select_leaves, first, None, None)

    def _pages(
        self, select: _SelectPage[T], first: int, end: int | None, on_unreadable: Callable[[str], None] | None
    ) -> Iterator[list[T]]:
        for archive in (*self.archives, None):
            if archive is None or (archive.end > first and (end is None or archive.first < end)):
                try:
                    yield from self._pages_of(select, archive, first, end)
                except ArchiveUnreadable as error:
                    if on_unreadable is None:
                        raise
                    on_unreadable(str(error))

    def _pages_of(
        self, select: _SelectPage[T], archive: AuditArchiveRow | None, start: int, end: int | None
    ) -> Iterator[list[T]]:
        with self.open_stored(archive) as (cursor, source):
            source += " AND position >= ?" if end is None else f" AND position < {end} AND position >= ?"
            next_position = f"SELECT min(position) FROM {source}"
            page = f"{source} AND position < ? ORDER BY position"
            while (start := cursor.execute(next_position, [start]).fetchall()[0][0]) is not None:
                raise_if_cancelled()
                yield select(cursor, page, [start, start + PAGE_ROWS])
                start += PAGE_ROWS

    def _parts_for(self, query: str, first: int, end: int) -> list[LogPart]:
        """Stored rows are not cut off at `end`, since later ones may have the results of those before it."""
        parts = self.stored_parts(first) if "leaf" in query else self.searched_parts(first)
        wanted = (part for part in parts if part.first < end)
        return [part._replace(files=[file for file in part.files if file.first < end]) for part in wanted]

    @contextmanager
    def _searching(self, part: LogPart, query: str) -> Iterator[tuple[Cursor, str]]:
        """Open a part, with the search columns that the query names."""
        within = f"position >= {part.first} AND position < {part.end}"
        if part.files:
            with open_index(part.files) as (cursor, files):
                yield cursor, f"{files} WHERE {within}"
        else:
            with self.open_stored(part.archive) as (cursor, source):
                yield cursor, with_search_columns(f"{source} AND {within}", named_in(query))

    @contextmanager
    def open_stored(self, archive: AuditArchiveRow | None) -> Iterator[tuple[Cursor, str]]:
        """Open an archive or DuckDB. Each position is read from only one, as a recovery can revive archived rows."""
        if archive is None:
            with self.database.cursor() as cursor:
                yield cursor, f"{AuditRow.TABLE} WHERE position >= {self.archived_end}"
        else:
            path = self.path_of(archive)
            try:
                with open_archive(path) as (cursor, file):
                    yield cursor, f"{file} WHERE position >= {archive.first} AND position < {archive.end}"
            except ArchiveUnreadable:
                self._shared.doubt_archive(path.name)
                raise
