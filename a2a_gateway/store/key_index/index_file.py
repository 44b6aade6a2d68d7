"""An index file is one SQLite file of the key index, with a record of how far it has followed DuckDB."""

import hashlib
import secrets
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from a2a_gateway.store.database import ApplyProgress, Database, row_from
from a2a_gateway.store.key_index import blocks, buckets
from a2a_gateway.store.key_index.buckets import BucketState, HashBuckets, entry
from a2a_gateway.store.key_index.checksums import KeyIndexDamaged, checked, with_checksum
from a2a_gateway.store.key_index.queries import keyed_pages
from a2a_gateway.store.tables import Row

R = TypeVar("R", bound=Row)

# SQLite's message about a damaged name need not be UTF-8.
INDEX_ERRORS = (KeyIndexDamaged, sqlite3.Error, OSError, UnicodeDecodeError)

_LAYOUT = 1
"""The version of this package's SQLite tables. It seeds the header's checksum, so a file of another is built again."""
_COMMITS_BETWEEN_CHECKPOINTS = 100
_SETTINGS = """
PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY
"""


class KeyIndexHeader(msgspec.Struct):
    """The header is the index's state. It is committed with each change, and every other checksum depends on it."""

    tables: list[str]
    salt: int
    buckets: BucketState
    fold_id: str = ""
    """The DuckDB commit that the index has reached. It is empty during a build, and once a purge has begun."""
    next_fold_id: str = ""
    """The commit that the index is on its way to, if any. The index may have some of its rows."""
    positions: dict[str, int] = {}
    """For each table, the first position that the index lacks."""
    counts: dict[str, int] = {}
    """The index's rows of each table, including those that retention has since dropped from DuckDB."""


class KeyIndexFile:
    """A key index file is open for one writing thread and any number of readers. After an error it must be closed."""

    def __init__(self, path: Path, tables: Sequence[type[Row]], *, create: bool = False) -> None:
        self.path, self._tables = path, tables
        self._numbers = {row_type.TABLE: number for number, row_type in enumerate(tables)}
        self._commits, self._is_resumable, self._is_closed = 0, True, False
        self._writing = threading.Lock()
        """Held while writing, since closing a connection that another thread is using would crash the interpreter."""
        self._reading = threading.Lock()
        """Also held while a merge becomes visible, so that a bucket and its checksum are seen to change together."""
        with ExitStack() as stack:
            self._writer = stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
            self._writer.executescript(_SETTINGS)
            self.header = self._create() if create else _read_header(self._writer)
            if self.header.tables != list(self._numbers):
                self.header.fold_id = ""
            self._buckets = HashBuckets(self._writer, self.header.salt, self.header.buckets)
            self._reader = stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
            self._connections = stack.pop_all()

    def has_followed(self, database: Database) -> bool:
        """Whether the index has seen every row that the database has dropped, and no row that it never had."""
        return all(map(database.has_commit, {self.header.fold_id, self.header.next_fold_id or self.header.fold_id}))

    def newest(self, row_type: type[R], lookups: Sequence[bytes], *, constant_time: bool = False) -> list[R]:
        """Return each lookup's newest row. With `constant_time`, an absent key costs the read of a block too."""
        rows = []
        for lookup in lookups:
            with self._reading:
                if positions := self._buckets.positions(self._reader, lookup):
                    rows.append(self._row_at(row_type, positions[-1], lookup))
                elif constant_time:
                    anywhere = int.from_bytes(lookup) % (self.header.positions.get(row_type.TABLE, 0) or 1)
                    blocks.read_block(self._reader, self.header.salt, self._numbers[row_type.TABLE], anywhere)
        return rows

    def versions(self, row_type: type[R], lookup: bytes, versions: range) -> list[R]:
        rows = []
        for version in versions:
            with self._reading:
                if positions := self._buckets.positions(self._reader, _version_key(lookup, version)):
                    rows.append(self._row_at(row_type, positions[0], lookup))
        return rows

    def catch_up(self, database: Database, progress: ApplyProgress, stop: threading.Event) -> None:
        """Copy the rows up to `progress`. It can be called again after `stop`, or after an error of DuckDB's."""
        with self._writing:
            header = self.header
            header.next_fold_id = progress.fold_id
            for row_type in self._tables:
                table = row_type.TABLE
                end = progress.positions.get(table, 0)
                for page in keyed_pages(database, row_type, header.positions.get(table, 0), end):
                    if stop.is_set() or self._is_closed:
                        return
                    self._add(row_type, page)
                header.positions[table] = max(end, header.positions.get(table, 0))
            if self._is_resumable and header.fold_id != progress.fold_id:
                header.fold_id, header.next_fold_id = progress.fold_id, ""
                self._commit()

    def prevent_resuming(self) -> None:
        """Keep any later start from using this file or a copy of it, since it holds a value that is being purged."""
        self._is_resumable, self.header.fold_id = False, ""

    def close(self) -> None:
        """Close the file, and stop a `catch_up` that is under way."""
        self._is_closed = True
        with self._writing, self._reading:
            self._connections.close()

    def delete(self) -> None:
        self.close()
        for path in self.path.parent.glob(f"{self.path.name}*"):
            path.unlink()

    def _row_at(self, row_type: type[R], position: int, lookup: bytes) -> R:
        values = blocks.read_row(self._reader, self.header.salt, self._numbers[row_type.TABLE], position)
        return row_from(row_type, [position, lookup, *values])

    def _add(self, row_type: type[Row], page: list[tuple[Any, ...]]) -> None:
        header, table = self.header, row_type.TABLE
        entries = [entry(row[1], row[0]) for row in page]
        if row_type.VERSIONED:
            at = row_type.__struct_fields__.index("version")
            entries += [entry(_version_key(row[1], row[at]), row[0]) for row in page if row[at] > 1]
        blocks.write_rows(self._writer, header.salt, self._numbers[table], page)
        self._buckets.log(self._writer, entries)
        header.positions[table], header.counts[table] = page[-1][0] + 1, header.counts.get(table, 0) + len(page)
        self._commit()
        self._buckets.add(entries)  # Only now can readers find the blocks that they point to.
        while self._buckets.is_merge_due:
            checksums = self._buckets.merge(self._writer)
            self._write_header()
            with self._reading:
                self._writer.commit()
                self._buckets.merged(checksums)
            self._checkpoint()

    def _commit(self) -> None:
        self._write_header()
        self._writer.commit()
        self._commits += 1
        if self._commits >= _COMMITS_BETWEEN_CHECKPOINTS:
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Checkpoint the WAL. SQLite would do that inside a commit, and readers would wait for its sync."""
        self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._commits = 0

    def _write_header(self) -> None:
        content = with_checksum(msgspec.msgpack.encode(self.header), _LAYOUT)
        self._writer.execute("REPLACE INTO header VALUES (0, ?)", [content])

    def _create(self) -> KeyIndexHeader:
        own = "CREATE TABLE header (id INTEGER PRIMARY KEY, content BLOB)"
        self._writer.executescript(f"BEGIN; {own}; {blocks.SCHEMA}; {buckets.SCHEMA}; COMMIT")
        self.header = KeyIndexHeader(list(self._numbers), secrets.randbits(64), BucketState())
        self._commit()
        return self.header


def check_file(path: Path) -> None:
    """Read every part of a file as of one moment, while it may be written."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        connection.execute("BEGIN")
        header = _read_header(connection)
        HashBuckets(connection, header.salt, header.buckets).check(connection)
        if blocks.count_rows(connection, header.salt) != sum(header.counts.values()):
            raise KeyIndexDamaged("a block of rows is missing")


def _read_header(connection: sqlite3.Connection) -> KeyIndexHeader:
    [(stored,)] = connection.execute("SELECT content FROM header WHERE id = 0").fetchall() or [(None,)]
    try:
        return msgspec.msgpack.decode(checked(stored, _LAYOUT, "its header"), type=KeyIndexHeader)
    except msgspec.DecodeError:
        raise KeyIndexDamaged("its header cannot be read") from None


def _version_key(lookup: bytes, version: int) -> bytes:
    """Return the lookup of one version. Version 1 is the key's first row, so it needs no second entry."""
    return lookup if version == 1 else hashlib.sha256(lookup + version.to_bytes(8)).digest()[: len(lookup)]
