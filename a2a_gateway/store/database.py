"""A DuckDB file: the journal's frames folded into tables, with a note of how far that has got."""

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
from a2a_gateway.store.errors import DatabaseClosed, DatabaseInconsistent
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.large_values import in_batches, position_filter, rejoin, split
from a2a_gateway.store.tables import Row, TableLayout, pieces_table

R = TypeVar("R", bound=Row)
Cursor = duckdb.DuckDBPyConnection

THREAD_MEMORY_BYTES = 64 * 2**20
"""What one of DuckDB's threads needs for the widest rows."""
# For a second DuckDB beside the store's, which only streams through a snapshot, an archive or an export.
STREAMING_MEMORY_BYTES = 128 * 2**20
_WINDOW_ROWS, _BATCH_BYTES = 16_384, 8 * 2**20
PROGRESS_TABLE = "progress"
_PROGRESS_COLUMNS = {"sequence": "BIGINT", "format": "BIGINT", "state": "BLOB"}
DRAFT_PREFIX = "draft_"
"""It begins the name of a table that is being built to replace another."""


@dataclass(frozen=True)
class ApplyProgress:
    """The last frame folded. It is committed together with that frame's rows."""

    sequence: int
    format: int
    epoch: str
    positions: dict[str, int] = field(default_factory=dict)
    """Each table's next position."""
    counts: dict[str, int] = field(default_factory=dict)
    """How many rows each table must have."""
    fold_id: str = ""
    """Random, so that the key index can tell this database from one with another history."""


def wal_files(path: Path) -> list[Path]:
    """DuckDB's write-ahead log, and the ones that it keeps during a checkpoint."""
    return sorted(other for other in path.parent.iterdir() if other.name.startswith(f"{path.name}.wal"))


def path_literal(path: Path) -> str:
    """For ATTACH and COPY, which take no parameters."""
    return "'" + str(path).replace("'", "''") + "'"


def file_pattern(path: Path) -> str:
    """For DuckDB's readers, which would take a * or [ in a folder's name as a pattern."""
    return path_literal(Path(glob.escape(str(path))))


def connect(path: Path | str, memory_bytes: int, *, read_only: bool = False) -> Cursor:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": f"{memory_bytes}B",
        "threads": min(2, memory_bytes // THREAD_MEMORY_BYTES),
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


def table_names(cursor: Cursor) -> list[str]:
    query = "SELECT table_name FROM duckdb_tables() WHERE database_name = current_database() ORDER BY 1"
    return [name for (name,) in cursor.execute(query).fetchall() if not name.startswith(DRAFT_PREFIX)]


def new_fold_id() -> str:
    return secrets.token_hex(8)


def create_progress_table(cursor: Cursor, progress: ApplyProgress, database: str = "main") -> None:
    """With this one row, in place of any that there was."""
    columns = ", ".join(f'?::{sql_type} AS "{column}"' for column, sql_type in _PROGRESS_COLUMNS.items())
    cursor.execute(f"CREATE OR REPLACE TABLE {database}.{PROGRESS_TABLE} AS SELECT {columns}", _as_row(progress))


def fingerprint(cursor: Cursor, source: str) -> tuple[int, int | None]:
    """The number of rows, and a sum that cannot be had without reading every column of each."""
    [(count, total)] = cursor.execute(f"SELECT count(*), sum(hash(each_row)) FROM {source} each_row").fetchall()
    return count, total


def check_count(progress: ApplyProgress, table: str, count: int) -> None:
    if table != PROGRESS_TABLE and count != (expected := progress.counts.get(table, 0)):
        raise DatabaseInconsistent(f"table {table} has {count} rows, and should have {expected}")


class Database:
    """One thread may write. Any thread may read."""

    def __init__(self, path: Path, memory_bytes: int, *, read_only: bool = False) -> None:
        self.path, self.memory_bytes = path, memory_bytes
        self.is_closed = False
        self._connection = connect(path, memory_bytes, read_only=read_only)
        self._columns: dict[str, list[str]] = {}
        self._cursors: set[Cursor] = set()
        self._cursors_changed = threading.Condition()

    def close(self) -> None:
        """Stops the readers first: while one is open DuckDB keeps the file, and would hand it out again."""
        with self._cursors_changed:
            self.is_closed = True
            while self._cursors:
                for cursor in self._cursors:
                    with suppress(duckdb.Error):
                        cursor.interrupt()
                self._cursors_changed.wait(0.05)
        with suppress(duckdb.Error):
            self._connection.close()

    def close_unchanged(self) -> None:
        """For a file that may be damaged. A plain close would write its log into it."""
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
            if self.is_closed:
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
        """`clauses` follow FROM. They are the program's own text; values go in `parameters`."""
        with self.cursor() as cursor:
            return select_rows(cursor, row_type, f'"{row_type.TABLE}" {clauses}', parameters)

    def stored_rows(self, table: str, condition: str, parameters: Sequence[Any] = ()) -> Iterator[dict[str, Any]]:
        """The rows as a frame has them, in whatever format the file is, read a few at a time.

        A table that the file lacks has none.
        """
        if not (columns := self.columns_of(table)):
            return
        large_columns = self.columns_of(pieces_table(table))[-1:]
        for batch in self._batches(table, condition, parameters, has_pieces=bool(large_columns)):
            found = self.query(f'FROM "{table}" WHERE {batch}')
            rows = sorted((dict(zip(columns, values, strict=True)) for values in found), key=itemgetter("position"))
            for large in large_columns:
                pieces = defaultdict(list)
                query = f'SELECT position, "offset", "{large}" FROM {pieces_table(table)} WHERE "{large}" IS NOT NULL'
                for position, _, piece in sorted(self.query(f"{query} AND {batch}")):
                    pieces[position].append(piece)
                for row in rows:
                    row[large] = row[large] and b"".join([row[large], *pieces[row["position"]]])
            yield from rows

    def _batches(self, table: str, condition: str, parameters: Sequence[Any], *, has_pieces: bool) -> Iterator[str]:
        """Conditions that each pick a batch of the matching rows. No cursor stays open between two."""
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
        """Empty if there is no such table."""
        with self.cursor() as cursor:
            return list(_columns_of(cursor, table)) if table in table_names(cursor) else []

    def progress(self) -> ApplyProgress:
        with self.cursor() as cursor:
            return read_progress(cursor)

    def has_commit(self, fold_id: str) -> bool:
        """Whether that fold was made in this file, and after the last purge, migration and retention."""
        query = f"SELECT 1 FROM {PROGRESS_TABLE} WHERE json_extract_string(decode(state), '$.fold_id') = ?"
        return bool(fold_id and self.query(query, [fold_id]))

    def count_every_row(self) -> None:
        """Quick, since it reads no column."""
        with self.transaction() as cursor:
            progress = read_progress(cursor)
            for table in {*table_names(cursor), *progress.counts}:
                check_count(progress, table, cursor.execute(f'SELECT count(*) FROM "{table}"').fetchall()[0][0])

    def read_every_row(self) -> ApplyProgress:
        """DuckDB checks a block only when it reads it, so a damaged file can open and even count."""
        with self.transaction() as cursor:
            progress = read_progress(cursor)
            for table in {*table_names(cursor), *progress.counts}:
                check_count(progress, table, fingerprint(cursor, f'"{table}"')[0])
        return progress

    def create_draft(self, table: str) -> str:
        """An empty table with this one's columns. Returns its name."""
        with self.cursor() as cursor:
            _create_table(cursor, DRAFT_PREFIX + table, _columns_of(cursor, table))
        return DRAFT_PREFIX + table

    def drop_leftovers(self) -> None:
        """Drafts that a crash left, and the indexes of formats 1 to 3, which may not fit in memory."""
        own = "database_name = current_database()"
        for (index,) in self.query(f"SELECT index_name FROM duckdb_indexes() WHERE {own}"):
            self.query(f'DROP INDEX "{index}"')
        drafts = f"SELECT table_name FROM duckdb_tables() WHERE {own} AND starts_with(table_name, ?)"
        for (table,) in self.query(drafts, [DRAFT_PREFIX]):
            self.query(f'DROP TABLE "{table}"')

    def checkpoint(self) -> bool:
        """Whether it could. A reader from before a table was rebuilt holds it off."""
        try:
            self.query("CHECKPOINT")
        except duckdb.TransactionException:
            return False
        return True

    def fold(self, frames: Sequence[JournalFrame], before: ApplyProgress) -> ApplyProgress:
        """Add the frames that follow `before`, all or none."""
        by_table: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for frame in frames:
            for table, row in frame.rows():
                by_table[table].append(row)
        positions = before.positions | {table: rows[-1]["position"] + 1 for table, rows in by_table.items()}
        with self.transaction() as cursor:
            # From the file and not from the declarations, which may be of a later format.
            self._columns = self._columns or {table: list(_columns_of(cursor, table)) for table in table_names(cursor)}
            for table, rows in list(by_table.items()):
                if piece_columns := self._columns.get(pieces_table(table)):
                    by_table[pieces_table(table)] = [piece for row in rows for piece in split(row, piece_columns[-1])]
            counts = dict(before.counts)
            for table, rows in by_table.items():
                counts[table] = counts.get(table, 0) + len(rows)
                with cursor.appender(table) as appender:
                    appender.append_rows(list(map(itemgetter(*self._columns[table]), rows)))
            after = ApplyProgress(
                frames[-1].sequence, before.format, frames[-1].epoch, positions, counts, new_fold_id()
            )
            _append_progress(cursor, after)
        return after

    def rebuild_tables(self, selects: Mapping[str, str], before: ApplyProgress, layout: TableLayout) -> ApplyProgress:
        """Replace whole tables by queries over the old ones, all or none. A table only in `layout` starts empty."""
        counts = dict(before.counts)
        with self.transaction() as cursor:
            for table in {*selects, *layout}:
                _create_table(cursor, DRAFT_PREFIX + table, layout.get(table) or _columns_of(cursor, table))
                if table in selects:
                    insert = f'INSERT INTO "{DRAFT_PREFIX}{table}" BY NAME {selects[table]}'
                    [(counts[table],)] = cursor.execute(insert).fetchall()
                check_count(before, table, counts.get(table, 0) if table in selects else 0)
            for table in {*selects, *layout}:
                _replace_by_draft(cursor, table)
            create_progress_table(cursor, after := replace(before, counts=counts, fold_id=new_fold_id()))
        self._columns.clear()
        return after

    def replace_by_drafts(self, counts: Mapping[str, int], before: ApplyProgress, since: int) -> ApplyProgress:
        """All or none. `counts` has each table's new number of rows. The folds before frame `since` are forgotten."""
        after = replace(before, counts=before.counts | dict(counts))
        with self.transaction() as cursor:
            kept = f"FROM {PROGRESS_TABLE} WHERE sequence >= {since} AND sequence < {before.sequence}"
            cursor.execute(f"CREATE TABLE {DRAFT_PREFIX}{PROGRESS_TABLE} AS {kept}")
            for table in (*counts, PROGRESS_TABLE):
                _replace_by_draft(cursor, table)
            _append_progress(cursor, after)
        return after


def open_to_read(path: Path, memory_bytes: int = STREAMING_MEMORY_BYTES) -> "closing[Database]":
    return closing(Database(path, memory_bytes, read_only=True))


def select_rows(cursor: Cursor, row_type: type[R], source: str, parameters: Sequence[Any]) -> list[R]:
    columns = row_type.__struct_fields__
    listed = ", ".join(f'"{column}"' for column in columns)
    found = cursor.execute(f"SELECT {listed} FROM {source}", parameters).fetchall()
    rows = [row_type(**dict(zip(columns, values, strict=True))) for values in found]
    rejoin(cursor, rows)
    return rows


def _columns_of(cursor: Cursor, table: str) -> dict[str, str]:
    return {row[0]: row[1] for row in cursor.execute(f'DESCRIBE "{table}"').fetchall()}


def _create_table(cursor: Cursor, table: str, columns: Mapping[str, str]) -> None:
    definitions = ", ".join(f'"{column}" {sql_type}' for column, sql_type in columns.items())
    cursor.execute(f'CREATE TABLE "{table}" ({definitions})')


def _replace_by_draft(cursor: Cursor, table: str) -> None:
    cursor.execute(f'DROP TABLE IF EXISTS "{table}"; ALTER TABLE "{DRAFT_PREFIX}{table}" RENAME TO "{table}"')


def _append_progress(cursor: Cursor, progress: ApplyProgress) -> None:
    cursor.execute(f"INSERT INTO {PROGRESS_TABLE} VALUES (?, ?, ?)", _as_row(progress))


def _as_row(progress: ApplyProgress) -> list[Any]:
    return [progress.sequence, progress.format, msgspec.json.encode(progress)]
