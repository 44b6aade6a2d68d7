"""A fake disk: a folder, a record of what was synced in it, and a fault at any step that changes it.

The store's own writes, syncs, renames and unlinks are steps. So are the statements with which DuckDB and SQLite write,
but what they do inside one is their own: their files count as synced, except for their names and their logs' ends.
"""

import contextlib
import errno
import os
import shutil
import sqlite3
import stat
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import duckdb

CRASHES = ("kill", "power cut")
ERRORS = ("EIO", "ENOSPC", "disk stays full")

_WRITING_STATEMENTS = ("ATTACH", "CHECKPOINT", "COPY", "CREATE", "DETACH", "DROP", "INSERT")
_TAKING_NO_ROOM = ("unlink", "truncate")
# The first of these modules that is on the stack names the stage.
_STAGES = {
    "/key_index/": "index",
    "/purge.py": "purge",
    "/retention.py": "retention",
    "/recovery/startup.py": "recovery",
    "/rebuild.py": "recovery",
    "/journal/rewrite.py": "purge",
    "/snapshots.py": "snapshot",
    "/snapshot_schedule.py": "snapshot",
    "/journal/files.py": "journal",
    "/applier.py": "apply",
}


class Fault(NamedTuple):
    kind: str
    stage: str
    step: str


class Disk:
    def __init__(self, root, random):
        self.root, self._random = root, random
        self.boot, self.steps, self.is_dead, self._crashed_by = 1, 0, False, None
        self.fault = None
        """The one that has struck since `arm`."""
        self._kind, self._countdown, self._is_full, self._is_watching = None, 0, False, False
        self._synced_names = {}
        """By folder, each name's inode."""
        self._synced_content = {}
        """By inode."""
        self._held = {}
        """A descriptor for each of those inodes, so that none is used again and a deleted one can be read."""
        self._image, self._descriptors, self._databases, self._indexes = {}, set(), [], []

    def arm(self, kind, after_steps):
        self._kind, self._countdown, self.fault, self.steps = kind, after_steps, None, 0

    def mend(self):
        self._kind, self._is_full = None, False

    def crash(self, kind):
        """Note what the next process will find. Whatever this one tries from now on fails."""
        with self.unwatched():
            if kind == "power cut":
                self._image = dict(self._survivors(self.root))
            else:
                self._image = {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}
            self.is_dead, self._crashed_by = True, kind
            for database in self._databases:  # It only saves time.
                with contextlib.suppress(duckdb.Error):
                    database.execute("PRAGMA disable_checkpoint_on_shutdown")

    def end_process(self):
        """Close what it left open and, after a crash, undo what DuckDB and SQLite have done since."""
        with self.unwatched():
            for connections in (self._databases, self._indexes):
                while connections:
                    with contextlib.suppress(duckdb.Error):
                        connections.pop().close()
            for descriptor in list(self._descriptors):
                os.close(descriptor)
            if not self.is_dead:
                return
            if self._crashed_by == "power cut":
                shutil.rmtree(self.root)
                self.boot += 1
            for path in self.root.rglob("*"):
                if path.is_file() and path not in self._image:
                    path.unlink()
            for path, content in self._image.items():
                if content is None:
                    path.mkdir()
                else:
                    path.write_bytes(content)
            if self._crashed_by == "power cut":
                self.sync_everything()
            self.is_dead = False

    def sync_everything(self):
        with self.unwatched():
            self._forget()
            for path in (self.root, *self.root.rglob("*")):
                self._note_sync(path)

    @contextlib.contextmanager
    def unwatched(self):
        """For the simulation's own use of the folder."""
        was_watching, self._is_watching = self._is_watching, False
        try:
            yield
        finally:
            self._is_watching = was_watching

    @contextlib.contextmanager
    def mounted(self):
        disk, connect_duckdb, connect_sqlite = self, duckdb.connect, sqlite3.connect
        real_open, real_close, real_pwrite = os.open, os.close, os.pwrite

        def stepping(name, function):
            def call(*arguments, **options):
                self.step(name)
                return function(*arguments, **options)

            return call

        def open_file(path, flags, *arguments, **options):
            if flags & os.O_CREAT:
                self.step("create")
            descriptor = real_open(path, flags, *arguments, **options)
            if self._is_watching and not flags & os.O_EXCL:  # A temporary file is closed by its file object.
                self._descriptors.add(descriptor)
            return descriptor

        def close(descriptor):
            self._descriptors.discard(descriptor)
            real_close(descriptor)

        def write(descriptor, content, offset):
            if len(content) > 512 and self._random.random() < 0.2:  # A short write, so that a fault can split one.
                content = content[: self._random.randrange(1, len(content))]
            self.step("write")
            return real_pwrite(descriptor, content, offset)

        def sync(descriptor):
            self.step("sync")
            with self.unwatched():
                self._note_sync(next(self._paths_of(os.fstat(descriptor).st_ino), None))

        def open_duckdb(path=":memory:", **options):
            self.step("DuckDB open", _duckdb_error)
            options["config"] = options.get("config", {}) | {"threads": 1}  # Quicker for small tables, and repeatable.
            self._databases.append(connection := connect_duckdb(path, **options))
            return _DuckDB(self, connection)

        class SQLite(sqlite3.Connection):
            def execute(self, sql, *arguments):
                if "wal_checkpoint" in sql:
                    disk.step("SQLite checkpoint", _sqlite_error)
                return super().execute(sql, *arguments)

            def commit(self):
                disk.step("before a SQLite commit", _sqlite_error)
                super().commit()
                disk.step("after a SQLite commit", _sqlite_error)

        def open_sqlite(*arguments, **options):
            self.step("SQLite open", _sqlite_error)
            self._indexes.append(connection := connect_sqlite(*arguments, **options, factory=SQLite))
            return connection

        named = {"replace": "rename", "unlink": "unlink", "link": "link", "truncate": "truncate"}
        replacements = [
            *((os, name, stepping(step, getattr(os, name))) for name, step in named.items()),
            (os, "ftruncate", stepping("truncate", os.ftruncate)),
            (os, "mkdir", stepping("create", os.mkdir)),
            (shutil, "copyfile", stepping("copy", shutil.copyfile)),
            *((os, name, sync) for name in ("fsync", "fdatasync")),
            (os, "open", open_file),
            (os, "close", close),
            (os, "pwrite", write),
            (duckdb, "connect", open_duckdb),
            (sqlite3, "connect", open_sqlite),
        ]
        with contextlib.ExitStack() as stack:
            for replacement in replacements:
                stack.enter_context(mock.patch.object(*replacement))
            stack.enter_context(mock.patch("fcntl.F_FULLFSYNC", None, create=True))
            stack.enter_context(mock.patch("a2a_gateway.store.journal.watermark._boot_id", self._boot_id))
            stack.callback(self._forget)
            stack.callback(self.end_process)
            self._is_watching = True
            yield self

    def step(self, name, as_error=lambda error: error):
        if not self._is_watching:
            return
        self.steps += 1
        self._countdown -= 1
        number = errno.ENOSPC if self._is_full and name not in _TAKING_NO_ROOM else None
        if self._kind and self._countdown < 0 and not self.is_dead:
            kind, self._kind = self._kind, None
            if name in _TAKING_NO_ROOM and kind in ERRORS:
                kind = "EIO"
            self.fault, self._is_full = Fault(kind, _stage(), name), kind == "disk stays full"
            number = errno.EIO if kind == "EIO" else errno.ENOSPC
            if kind in CRASHES:
                self.crash(kind)
        if number := errno.ENOSPC if self.is_dead else number:
            raise as_error(OSError(number, os.strerror(number)))

    def _boot_id(self):
        return self.boot.to_bytes(16)

    def _paths_of(self, inode):
        folders = [self.root]
        if self.root.stat().st_ino == inode:
            yield self.root
        for folder in folders:
            for entry in list(os.scandir(folder)):
                if entry.inode() == inode:
                    yield Path(entry.path)
                if entry.is_dir():
                    folders.append(entry.path)

    def _note_sync(self, path):
        if path and path.is_dir():
            self._synced_names[path] = self._names_in(path)
        elif path and not _is_native(path):
            self._synced_content[self._hold(path)] = path.read_bytes()

    def _names_in(self, folder):
        return {path.name: self._hold(path) for path in folder.iterdir()} if folder.exists() else {}

    def _hold(self, path):
        if (inode := path.stat().st_ino) not in self._held:
            self._held[inode] = os.open(path, os.O_RDONLY), _is_native(path)
        return inode

    def _forget(self):
        for descriptor, _ in self._held.values():
            os.close(descriptor)
        for record in (self._held, self._synced_names, self._synced_content):
            record.clear()

    def _survivors(self, folder):
        """Each name that changed since its folder's last sync is as it was, or as it is, whatever the others are."""
        yield folder, None
        before, now = self._synced_names.get(folder, {}), self._names_in(folder)
        for name in sorted({*before, *now}):
            inode = self._random.choice([before, now]).get(name)
            if inode is None or name.endswith("-shm"):
                continue
            descriptor, is_native = self._held[inode]
            if stat.S_ISDIR((facts := os.fstat(descriptor)).st_mode):
                yield from self._survivors(folder / name)
                continue
            content = os.pread(descriptor, facts.st_size, 0)
            if name.endswith(".sqlite-wal"):  # SQLite is told not to sync its commits.
                content = self._torn(b"", content)
            yield folder / name, content if is_native else self._torn(self._synced_content.get(inode, b""), content)

    def _torn(self, synced, written):
        if not written.startswith(synced):  # It was cut short, or overwritten within a sector.
            return self._random.choice([synced, written])
        cut = self._random.randint(len(synced), len(written))
        middle = self._random.randint(len(synced), cut)
        with_a_hole = written[:middle] + bytes(cut - middle) + written[cut:]
        return self._random.choice(
            [synced, written, written[:cut], written[:cut].ljust(len(written), b"\0"), with_a_hole]
        )


class _DuckDB:
    """A connection or cursor whose writes are steps."""

    def __init__(self, disk, connection):
        self._disk, self._connection = disk, connection

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._connection.close()
        if self._connection in self._disk._databases:
            self._disk._databases.remove(self._connection)

    def cursor(self):
        return _DuckDB(self._disk, self._connection.cursor())

    def execute(self, sql, *arguments):
        if sql.startswith(_WRITING_STATEMENTS):
            self._disk.step(f"DuckDB {sql.split()[0]}", _duckdb_error)
        return self._connection.execute(sql, *arguments)

    def commit(self):
        self._disk.step("before a DuckDB commit", _duckdb_error)
        self._connection.commit()
        self._disk.step("after a DuckDB commit", _duckdb_error)


def _is_native(path):
    """The store writes some drafts itself, so a DuckDB file is known by its content."""
    if path.is_dir() or ".duckdb.wal" in path.name or ".sqlite" in path.name:
        return True
    with path.open("rb") as file:
        return file.read(12).endswith(b"DUCK")


def _duckdb_error(error):
    return duckdb.IOException(f"IO Error: Could not write file: {error.strerror}")


def _sqlite_error(error):
    is_full = error.errno == errno.ENOSPC
    failure = sqlite3.OperationalError("database or disk is full" if is_full else "disk I/O error")
    failure.sqlite_errorcode = sqlite3.SQLITE_FULL if is_full else sqlite3.SQLITE_IOERR_WRITE
    return failure


def _stage():
    files, frame = [], sys._getframe()
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return next((stage for name, stage in _STAGES.items() if any(name in each for each in files)), "start or stop")
