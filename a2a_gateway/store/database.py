"""The DuckDB file: the journal's frames folded into tables, with a note of how far that has got."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from a2a_gateway.store.frames import Frame
from a2a_gateway.store.tables import Layout

PROGRESS_TABLE = "progress"
_PROGRESS_COLUMNS = {"sequence": "BIGINT", "format": "BIGINT", "epoch": "VARCHAR", "positions": "BLOB"}


@dataclass(frozen=True)
class Progress:
    """The last frame folded, and each table's next position. It is committed together with the rows."""

    sequence: int
    format: int
    epoch: str
    positions: dict[str, int] = field(default_factory=dict)


def wal_of(path: Path) -> Path:
    return path.with_name(path.name + ".wal")


class Database:
    """One thread may write. Any thread may read."""

    def __init__(self, path: Path, memory_bytes: int, *, read_only: bool = False) -> None:
        self.path = path
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{memory_bytes}B",
            "threads": 2,
        }
        self._connection = duckdb.connect(path, read_only=read_only, config=config)
        self._columns: dict[str, list[str]] = {}

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            return cursor.execute(sql, parameters).fetchall()

    def create_tables(self, layout: Layout) -> None:
        for table, columns in (layout | {PROGRESS_TABLE: _PROGRESS_COLUMNS}).items():
            definitions = ", ".join(f'"{column}" {sql_type}' for column, sql_type in columns.items())
            self._connection.execute(f'CREATE TABLE "{table}" ({definitions})')
            if "lookup" in columns:
                self._connection.execute(f'CREATE INDEX "{table}_lookup" ON "{table}" (lookup)')

    def progress(self) -> Progress | None:
        rows = self.query(f"SELECT * FROM {PROGRESS_TABLE} ORDER BY sequence DESC, format DESC LIMIT 1")  # noqa: S608
        if not rows:
            return None
        sequence, format_version, epoch, positions = rows[0]
        return Progress(sequence, format_version, epoch, msgspec.json.decode(positions))

    def fold(self, frames: Sequence[Frame], before: Progress) -> Progress:
        """Add the frames that follow `before`, all or none."""
        by_table: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for frame in frames:
            for table, row in frame.rows():
                by_table[table].append(row)
        positions = before.positions | {table: rows[-1]["position"] + 1 for table, rows in by_table.items()}
        after = Progress(frames[-1].sequence, frames[-1].format, frames[-1].epoch, positions)
        by_table[PROGRESS_TABLE] = [vars(after) | {"positions": msgspec.json.encode(positions)}]

        columns = {table: self._columns_of(table) for table in by_table}
        self._connection.begin()
        try:
            for table, rows in by_table.items():
                with self._connection.appender(table) as appender:
                    appender.append_rows([[row[column] for column in columns[table]] for row in rows])
            self._connection.commit()
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.rollback()
            raise
        return after

    def _columns_of(self, table: str) -> list[str]:
        if table not in self._columns:
            self._columns[table] = [row[0] for row in self.query(f'DESCRIBE "{table}"')]
        return self._columns[table]
