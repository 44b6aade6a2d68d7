"""The database is a DuckDB file with the journal's rows in tables, and a record of the last frame applied."""

import glob
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import msgspec

from a2a_gateway._lib.cancellation import interruptible
from a2a_gateway._lib.files import sync_path
from a2a_gateway.store.errors import DatabaseClosed, DatabaseInconsistent
from a2a_gateway.store.folder import wal_files
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.large_values import in_batches, later_pieces, position_filter, rejoin, split
from a2a_gateway.store.tables import Row, TableLayout, pieces_table

R = TypeVar("R", bound=Row)
Cursor = duckdb.DuckDBPyConnection

_THREAD_MEMORY_BYTES = 64 * 2**20
"""The memory that one of DuckDB's threads needs for the widest rows."""
# For a second DuckDB beside the store's, which only streams through a snapshot, an archive or an export.
STREAMING_MEMORY_BYTES = 128 * 2**20
_WINDOW_ROWS, _BATCH_BYTES = 16_384, 8 * 2**20
PROGRESS_TABLE = "progress"
_PROGRESS_COLUMNS = {"sequence": "BIGINT", "format": "BIGINT", "state": "BLOB"}
_DRAFT = "draft_"
"""The prefix of a table that is being built to replace another."""


@dataclass(frozen=True)
class ApplyProgress:
    """The progress says how much of the journal DuckDB holds. It is committed together with those frames' rows."""

    sequence: int
    format: int
    epoch: str
    positions: dict[str, int] = field(default_factory=dict)
    """Each table's next position."""
    counts: dict[str, int] = field(default_factory=dict)
    """How many rows each table must have."""
    fold_id: str = ""
    """The random id of this commit, by which the key index tells this database from one with another history."""


def path_literal(path: Path) -> str:
    """Quote a path for ATTACH and COPY, which take no parameters."""
    return "'" + str(path).replace("'", "''") + "'"


def file_pattern(path: Path) -> str:
    """Quote a path for DuckDB's readers, which would take a * or [ in a folder's name as a pattern."""
    return path_literal(Path(glob.escape(str(path))))


def connect(path: Path | str, memory_bytes: int, *, read_only: bool = False) -> Cursor:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": f"{memory_bytes}B",
        "threads": min(2, memory_bytes // _THREAD_MEMORY_BYTES),
        # By default each thread keeps 128 MiB that it has freed, on top of the limit.
        "allocator_flush_threshold": "16MiB",
        "allocator_bulk_deallocation_flush_threshold": "16MiB",
    }
    return duckdb.connect(path, read_only=read_only, config=config)


def read_progress(cursor: Cursor) -> ApplyProgress:
    rows = cursor.execute(f"SELECT state FROM {PROGRESS_TABLE} ORDER BY sequence DESC LIMIT 1").fetchall()
    try:
        return msgspec.json.decode(rows[0][0], type=ApplyProgress)
    except (IndexError, TypeError, msgspec.DecodeError):
        raise DatabaseInconsistent("it does not say how far it has got") from None


def _table_names(cursor: Cursor) -> list[str]:
    query = "SELECT table_name FROM duckdb_tables() WHERE database_name = current_database() ORDER BY 1"
    return [name for (name,) in cursor.execute(query).fetchall() if not name.startswith(_DRAFT)]


def _new_commit_id() -> str:
    return secrets.token_hex(8)


def _create_progress_table(cursor: Cursor, progress: ApplyProgress, database: str = "main") -> None:
    """Create or replace the progress table, with `progress` as its only row."""
    columns = ", ".join(f'?::{sql_type} AS "{column}"' for column, sql_type in _PROGRESS_COLUMNS.items())
    cursor.execute(f"CREATE OR REPLACE TABLE {database}.{PROGRESS_TABLE} AS SELECT {columns}", _as_row(progress))


def fingerprint(cursor: Cursor, source: str) -> tuple[int, int | None]:
    """Return the number of rows, and a sum of hashes that forces DuckDB to read every column of every row."""
    [(count, total)] = cursor.execute(f"SELECT count(*), sum(hash(each_row)) FROM {source} each_row").fetchall()
    return count, total


def check_count(progress: ApplyProgress, table: str, count: int) -> None:
    if table != PROGRESS_TABLE and count != (expected := progress.counts.get(table, 0)):
        raise DatabaseInconsistent(f"table {table} has {count} rows, and should have {expected}")


class Database:
    """A database is one open DuckDB file. One thread may write to it, and any thread may read."""

    def __init__(self, path: Path, memory_bytes: int, *, read_only: bool = False) -> None:
        self.path, self.memory_bytes = path, memory_bytes
        self._is_closed = False
        self._connection = connect(path, memory_bytes, read_only=read_only)
        self._columns: dict[str, list[str]] = {}
        self._cursors: set[Cursor] = set()
        self._cursors_changed = threading.Condition()

    def close(self) -> None:
        """Stop the readers, then close. While a reader is open, DuckDB keeps the file and would hand it out again."""
        with self._cursors_changed:
            self._is_closed = True
            while self._cursors:
                for cursor in self._cursors:
                    with suppress(duckdb.Error):
                        cursor.interrupt()
                self._cursors_changed.wait(0.05)
        with suppress(duckdb.Error):
            self._connection.close()

    def close_unchanged(self) -> None:
        """Close a file that may be damaged. A plain close would write the write-ahead log into it."""
        with suppress(duckdb.Error):
            self._connection.execute("PRAGMA disable_checkpoint_on_shutdown")
        self.close()

    @contextmanager
    def transaction(self) -> Iterator[Cursor]:
        with self.cursor() as cursor:
            cursor.begin()
            yield cursor
            cursor.commit()  # Otherwise closing the cursor rolls it back.

    @contextmanager
    def cursor(self) -> Iterator[Cursor]:
        with self._cursors_changed:
            if self._is_closed:
                raise DatabaseClosed
            cursor = self._connection.cursor()
            self._cursors.add(cursor)
        try:
            with interruptible(cursor.interrupt):
                yield cursor
        except duckdb.InterruptException:
            raise DatabaseClosed from None
        finally:
            with self._cursors_changed:
                self._cursors.remove(cursor)
                self._cursors_changed.notify_all()
                cursor.close()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            return cursor.execute(sql, parameters).fetchall()

    def rows(self, row_type: type[R], clauses: str, parameters: Sequence[Any] = ()) -> list[R]:
        """Select rows. `clauses` follow FROM and are the program's own text; values go in `parameters`."""
        with self.cursor() as cursor:
            return select_rows(cursor, row_type, f'"{row_type.TABLE}" {clauses}', parameters)

    def stored_rows(self, table: str, condition: str, parameters: Sequence[Any] = ()) -> Iterator[dict[str, Any]]:
        """Yield the matching rows as dictionaries, in whatever format the file has, reading a few at a time.

        A table that the file lacks has no rows.
        """
        if not (columns := self.columns_of(table)):
            return
        large_columns = self.columns_of(pieces_table(table))[-1:]
        for batch in self._batches(table, condition, parameters, has_pieces=bool(large_columns)):
            found = self.query(f'FROM "{table}" WHERE {batch}')
            rows = sorted((dict(zip(columns, values, strict=True)) for values in found), key=itemgetter("position"))
            for large in large_columns:
                with self.cursor() as cursor:
                    rest = later_pieces(cursor, table, large, batch)
                for row in rows:
                    row[large] = row[large] and b"".join([row[large], *rest[row["position"]]])
            yield from rows

    def _batches(self, table: str, condition: str, parameters: Sequence[Any], *, has_pieces: bool) -> Iterator[str]:
        """Yield conditions that each pick a batch of the matching rows. No cursor stays open between batches."""
        matching = f'FROM "{table}" WHERE ({condition})'
        [(first, last)] = self.query(f"SELECT min(position), max(position) {matching}", parameters)
        for start in range(first, last + 1, _WINDOW_ROWS) if first is not None else ():
            within = f"position BETWEEN {start} AND {start + _WINDOW_ROWS - 1}"
            found = self.query(f"SELECT position {matching} AND {within} ORDER BY 1", parameters)
            positions = [position for (position,) in found]
            if has_pieces:
                with self.cursor() as cursor:
                    batches = list(in_batches(cursor, table, positions, _BATCH_BYTES))
                yield from batches
            elif positions:
                yield position_filter(positions)

    def columns_of(self, table: str) -> list[str]:
        """Return a table's columns, or nothing if there is no such table."""
        with self.cursor() as cursor:
            return list(_columns_of(cursor, table)) if table in _table_names(cursor) else []

    def progress(self) -> ApplyProgress:
        with self.cursor() as cursor:
            return read_progress(cursor)

    def has_commit(self, fold_id: str) -> bool:
        """Whether that commit was made in this file, after the last purge, migration and retention."""
        query = f"SELECT 1 FROM {PROGRESS_TABLE} WHERE json_extract_string(decode(state), '$.fold_id') = ?"
        return bool(fold_id and self.query(query, [fold_id]))

    def read_every_row(self, *, only_count: bool = False) -> ApplyProgress:
        """Check each table's rows against the progress record, and return that record.

        Counting is quick, but DuckDB checks a block only when it reads it, so a damaged file can open and even count.
        """
        with self.transaction() as cursor:
            progress = read_progress(cursor)
            for table in {*_table_names(cursor), *progress.counts}:
                query = f'SELECT count(*) FROM "{table}"'
                count, *_ = cursor.execute(query).fetchall()[0] if only_count else fingerprint(cursor, f'"{table}"')
                check_count(progress, table, count)
        return progress

    def copy_to(self, target: Path, changes: Mapping[str, str] | None = None) -> ApplyProgress:
        """Copy the tables as of one moment into a new file while writes go on, and read the copy back.

        `changes` gives a table a SELECT to copy in its place. The copy gets a new commit id, so that no key index that
        followed the original is taken for the copy's.
        """
        expected = {}
        self.query(f"ATTACH {path_literal(target)} AS {target.stem} (READ_WRITE)")
        try:
            with self.transaction() as cursor:
                progress = replace(read_progress(cursor), fold_id=_new_commit_id())
                _create_progress_table(cursor, progress, target.stem)
                for table in sorted(set(_table_names(cursor)) - {PROGRESS_TABLE}):
                    source = f"({changes[table]})" if changes and table in changes else f'"{table}"'
                    expected[table] = fingerprint(cursor, source)
                    check_count(progress, table, expected[table][0])
                    cursor.execute(f'CREATE TABLE {target.stem}."{table}" AS FROM {source}')
        finally:
            self.query(f"DETACH {target.stem}")
        with open_to_read(target, _THREAD_MEMORY_BYTES) as copy, copy.cursor() as cursor:
            found = {table: fingerprint(cursor, f'"{table}"') for table in expected}
            if wal_files(target) or (found, read_progress(cursor)) != (expected, progress):
                raise DatabaseInconsistent("a copy of the tables did not read back as it was written")
        sync_path(target)
        return progress

    def create_draft(self, table: str) -> str:
        """Create an empty table with the columns of `table`, and return its name."""
        with self.cursor() as cursor:
            _create_table(cursor, _DRAFT + table, _columns_of(cursor, table))
        return _DRAFT + table

    def drop_leftovers(self) -> None:
        """Drop the drafts that a crash left, and the indexes of formats 1 to 3, which may not fit in memory."""
        own = "database_name = current_database()"
        for (index,) in self.query(f"SELECT index_name FROM duckdb_indexes() WHERE {own}"):
            self.query(f'DROP INDEX "{index}"')
        drafts = f"SELECT table_name FROM duckdb_tables() WHERE {own} AND starts_with(table_name, ?)"
        for (table,) in self.query(drafts, [_DRAFT]):
            self.query(f'DROP TABLE "{table}"')

    def checkpoint(self) -> bool:
        """Try a checkpoint, and return whether it worked. A reader from before a table was rebuilt prevents it."""
        try:
            self.query("CHECKPOINT")
        except duckdb.TransactionException:
            return False
        return True

    def apply(self, frames: Sequence[JournalFrame], before: ApplyProgress) -> ApplyProgress:
        """Add the rows of the frames that follow `before`, in one transaction."""
        by_table: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for frame in frames:
            for table, row in frame.rows():
                by_table[table].append(row)
        positions = before.positions | {table: rows[-1]["position"] + 1 for table, rows in by_table.items()}
        with self.transaction() as cursor:
            # From the file and not from the declarations, which may be of a later format.
            self._columns = self._columns or _all_columns(cursor)
            for table, rows in list(by_table.items()):
                if piece_columns := self._columns.get(pieces_table(table)):
                    by_table[pieces_table(table)] = list(split(rows, piece_columns[-1]))
            counts = dict(before.counts)
            for table, rows in by_table.items():
                counts[table] = counts.get(table, 0) + len(rows)
                with cursor.appender(table) as appender:
                    appender.append_rows(list(map(itemgetter(*self._columns[table]), rows)))
            last = frames[-1]
            after = ApplyProgress(last.sequence, before.format, last.epoch, positions, counts, _new_commit_id())
            _append_progress(cursor, after)
        return after

    def rebuild_tables(self, selects: Mapping[str, str], before: ApplyProgress, layout: TableLayout) -> ApplyProgress:
        """Replace whole tables by queries over the old ones, all or none. A table only in `layout` starts empty."""
        counts = dict(before.counts)
        with self.transaction() as cursor:
            for table, select in selects.items():
                _create_table(cursor, _DRAFT + table, layout.get(table) or _columns_of(cursor, table))
                [(counts[table],)] = cursor.execute(f'INSERT INTO "{_DRAFT}{table}" BY NAME {select}').fetchall()
                check_count(before, table, counts[table])
            for table in selects:
                _replace_by_draft(cursor, table)
            for table in layout.keys() - selects.keys():
                check_count(before, table, 0)
                _create_table(cursor, table, layout[table], "CREATE OR REPLACE")
            _create_progress_table(cursor, after := replace(before, counts=counts, fold_id=_new_commit_id()))
        self._columns.clear()
        return after

    def replace_by_drafts(self, counts: Mapping[str, int], before: ApplyProgress, since: int) -> ApplyProgress:
        """Swap in the drafts in one transaction, and forget the commits before frame `since`.

        `counts` has the new number of rows of each table that has a draft.
        """
        after = replace(before, counts=before.counts | dict(counts))
        with self.transaction() as cursor:
            kept = f"FROM {PROGRESS_TABLE} WHERE sequence >= {since} AND sequence < {before.sequence}"
            cursor.execute(f"CREATE TABLE {_DRAFT}{PROGRESS_TABLE} AS {kept}")
            for table in (*counts, PROGRESS_TABLE):
                _replace_by_draft(cursor, table)
            _append_progress(cursor, after)
        return after


def open_to_read(path: Path, memory_bytes: int = STREAMING_MEMORY_BYTES) -> "closing[Database]":
    return closing(Database(path, memory_bytes, read_only=True))


def row_from(row_type: type[R], values: Sequence[Any]) -> R:
    return row_type(**dict(zip(row_type.__struct_fields__, values, strict=True)))


def select_rows(cursor: Cursor, row_type: type[R], source: str, parameters: Sequence[Any]) -> list[R]:
    listed = ", ".join(f'"{column}"' for column in row_type.__struct_fields__)
    found = cursor.execute(f"SELECT {listed} FROM {source}", parameters).fetchall()
    rows = [row_from(row_type, values) for values in found]
    rejoin(cursor, rows)
    return rows


def _columns_of(cursor: Cursor, table: str) -> dict[str, str]:
    return {row[0]: row[1] for row in cursor.execute(f'DESCRIBE "{table}"').fetchall()}


def _all_columns(cursor: Cursor) -> dict[str, list[str]]:
    """Return the columns of every table, in one query, which takes a tenth of the time of one for each table."""
    own = "database_name = current_database() AND NOT internal"
    query = f"SELECT table_name, column_name FROM duckdb_columns() WHERE {own} ORDER BY column_index"
    columns: dict[str, list[str]] = {}
    for table, column in cursor.execute(query).fetchall():
        columns.setdefault(table, []).append(column)
    return columns


def _create_table(cursor: Cursor, table: str, columns: Mapping[str, str], verb: str = "CREATE") -> None:
    definitions = ", ".join(f'"{column}" {sql_type}' for column, sql_type in columns.items())
    cursor.execute(f'{verb} TABLE "{table}" ({definitions})')


def _replace_by_draft(cursor: Cursor, table: str) -> None:
    cursor.execute(f'DROP TABLE IF EXISTS "{table}"; ALTER TABLE "{_DRAFT}{table}" RENAME TO "{table}"')


def _append_progress(cursor: Cursor, progress: ApplyProgress) -> None:
    cursor.execute(f"INSERT INTO {PROGRESS_TABLE} VALUES (?, ?, ?)", _as_row(progress))


def _as_row(progress: ApplyProgress) -> list[Any]:
    return [progress.sequence, progress.format, msgspec.json.encode(progress)]
