"""The key index of a running store answers look-ups, follows DuckDB, and replaces its file when it must."""

import asyncio
import logging
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from a2a_gateway._lib.files import sync_path
from a2a_gateway._lib.run_to_end import shielded
from a2a_gateway._lib.shares import FairExecutor
from a2a_gateway.errors import Refusal
from a2a_gateway.store.applier import APPLY_SECONDS, JournalApplier
from a2a_gateway.store.database import ApplyProgress
from a2a_gateway.store.errors import unavailable
from a2a_gateway.store.key_index.index_file import INDEX_ERRORS, KeyIndexFile, check_file
from a2a_gateway.store.key_index.queries import lacks_value, scan_newest, scan_versions, with_sizes, with_values
from a2a_gateway.store.tables import Row
from a2a_gateway.store.writer import StoreWriter

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Row)
T = TypeVar("T")

_READS_ON_THE_LOOP = 16  # One read takes less time than handing it to a thread would.
_LONGEST_PAUSE_SECONDS = 60
# The file is built again once it has half as many rows again as DuckDB keeps, and at least this many more.
_LEAST_DROPPED_ROWS = 100_000


class KeyIndex:
    """The key index finds rows by key. While it has no usable file it scans DuckDB, which is slow but as correct."""

    def __init__(self, folder: Path, tables: Sequence[type[Row]], writer: StoreWriter, applier: JournalApplier) -> None:
        self._folder, self._tables, self._writer, self._applier = folder, tables, writer, applier
        self._file: KeyIndexFile | None = None
        self.building = asyncio.Lock()
        """Held while a file is opened or built. Retention holds it too, since a build must see all of a key's rows."""
        self._turn = asyncio.Lock()
        """Held while the file in use is written, replaced or closed."""
        self._reads = FairExecutor("lookup", threads=3, threads_each=1)
        self._writes = ThreadPoolExecutor(2, "key-index")
        self._may_resume, self._is_closing = True, threading.Event()
        self._is_ready, self._needs_file, self._wake = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._needs_file.set()
        self._failed: list[KeyIndexFile] = []
        applier.on_applied = self._wake.set
        self._tasks = asyncio.create_task(self._follow()), asyncio.create_task(self._keep_a_file())

    @property
    def is_ready(self) -> bool:
        return self._file is not None

    async def ready(self) -> None:
        await self._is_ready.wait()

    async def newest(
        self, row_type: type[R], lookups: Sequence[bytes], *, constant_time: bool, values: bool
    ) -> list[R]:
        """Return the newest row of each lookup that has one, among the rows that the writer no longer holds."""
        rows = await self._ask(lambda file: file.newest(row_type, lookups, constant_time=constant_time), len(lookups))
        if rows is None:
            rows = await self._applier.read(lambda db: scan_newest(db, row_type, lookups), self._reads)
        if rows and row_type.LARGE and (cut := list(filter(lacks_value, rows))):
            fetch = with_values if values else with_sizes
            whole = await self._applier.read(lambda database: fetch(database, cut), self._reads)
            return [row for row in rows if not lacks_value(row)] + whole
        return rows

    async def versions(self, row_type: type[R], lookup: bytes, versions: range) -> list[R]:
        """Return these versions of a key, oldest first and without their large values."""
        if lookup in self._writer.newest_unapplied:
            await self.catch_up()
        rows = await self._ask(lambda file: file.versions(row_type, lookup, versions), len(versions))
        if rows is None:
            rows = await self._applier.read(lambda db: scan_versions(db, row_type, lookup, versions), self._reads)
        return rows

    async def catch_up(self) -> None:
        """Return once the index answers for everything that was acknowledged before this call."""
        await self._applier.catch_up()
        await shielded(self._advance())

    def prevent_resuming(self) -> None:
        """Mark the file as unusable for a later start. A purge holds `building` from here until `rebuild` ends."""
        self._may_resume = False
        if self._file:
            self._file.prevent_resuming()

    async def rebuild(self) -> None:
        """Build a new file and delete all others. The file in use serves until then. The caller holds `building`."""
        try:
            await self._build()
        except (Refusal, *INDEX_ERRORS) as error:
            log.error("the key index cannot be built yet: %s", error)
            async with self._turn:
                self._give_up(self._file, may_resume=False)
                await self._close_failed()
                await self._on_thread(lambda: self._delete_files(keep=None))

    async def compact_if_due(self) -> None:
        """Give back the room of the rows that retention has dropped."""
        counts, kept = dict(self._file.header.counts) if self._file else {}, self._applier.progress.counts
        dropped = sum(max(0, count - kept.get(table, 0)) for table, count in counts.items())
        if dropped >= max(_LEAST_DROPPED_ROWS, sum(counts.values()) / 3):
            async with self.building:
                try:
                    await self._build()
                except (Refusal, *INDEX_ERRORS) as error:  # The file in use is still right.
                    log.warning("the key index keeps its expired rows for now: %s", error)

    async def forget_dropped(self, row_type: type[Row]) -> None:
        """Rebuild if the index has rows that retention has dropped. A purge that finds nothing needs this."""
        async with self.building:
            await self.catch_up()
            kept = self._applier.progress.counts.get(row_type.TABLE, 0)
            if self._file is None or self._file.header.counts.get(row_type.TABLE, 0) > kept:
                await self.rebuild()

    async def check(self) -> list[str]:
        """Read the whole file, and return its faults. A faulty file is replaced."""
        async with self.building:
            try:
                if file := self._file:
                    await self._on_thread(lambda: check_file(file.path))
            except INDEX_ERRORS as error:
                self._note_failure(file, error)
                return [f"the key index was damaged, and is being built again: {error}"]
        return []

    async def close(self) -> None:
        with suppress(Refusal):
            await self.catch_up()
        self._is_closing.set()
        self._wake.set()
        self._needs_file.set()
        await asyncio.gather(*self._tasks)
        async with self.building, self._turn:
            self._give_up(self._file, may_resume=True)
            await self._close_failed()
        self._reads.shutdown()
        self._writes.shutdown()

    async def _ask(self, read: Callable[[KeyIndexFile], T], count: int) -> T | None:
        """Return what `read` gives, or None if no file can answer."""
        while file := self._file:
            try:
                if count <= _READS_ON_THE_LOOP:
                    return read(file)
                return await asyncio.get_running_loop().run_in_executor(self._reads, read, file)
            except INDEX_ERRORS as error:
                self._note_failure(file, error)
        return None

    async def _follow(self) -> None:
        while not self._is_closing.is_set():
            await self._wake.wait()
            self._wake.clear()
            try:
                await self._advance()
            except Refusal:  # DuckDB has failed, and the applier logs that.
                await asyncio.sleep(APPLY_SECONDS)
                self._wake.set()

    async def _advance(self) -> None:
        async with self._turn:
            progress = self._applier.progress
            try:
                if file := self._file:
                    await self._copy_to(file, progress)
            except INDEX_ERRORS as error:
                self._note_failure(file, error)
            if not self._is_closing.is_set():
                self._writer.forget(progress.sequence)

    async def _copy_to(self, file: KeyIndexFile, progress: ApplyProgress) -> None:
        if file.header.fold_id != progress.fold_id:
            await self._applier.read(lambda db: file.catch_up(db, progress, self._is_closing), self._writes)

    def _note_failure(self, file: KeyIndexFile | None, error: Exception) -> None:
        if file is self._file:
            log.error("the key index failed, and DuckDB answers until it is back: %s", error)
            self._give_up(file, may_resume=_is_full_disk(error))

    def _give_up(self, file: KeyIndexFile | None, *, may_resume: bool) -> None:
        self._failed += filter(None, [file])
        self._file, self._may_resume = None, self._may_resume and may_resume
        self._is_ready.clear()
        self._needs_file.set()

    async def _close_failed(self) -> None:
        """Close the files that were given up. The caller holds `_turn`, so none of them is being written."""
        while self._failed:
            with suppress(*INDEX_ERRORS):
                await self._on_thread(self._failed.pop().close)

    async def _keep_a_file(self) -> None:
        pause = APPLY_SECONDS
        while await self._needs_file.wait() and not self._is_closing.is_set():
            try:
                async with self.building:
                    await self._resume_or_build()
                pause = APPLY_SECONDS
            except Exception as error:
                if self._is_closing.is_set():
                    return
                is_expected = isinstance(error, (Refusal, *INDEX_ERRORS))
                log.error("the key index cannot be built yet: %s", error, exc_info=not is_expected)
                await asyncio.to_thread(self._is_closing.wait, pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _resume_or_build(self) -> None:
        async with self._turn:
            await self._close_failed()
        if self._file is None and self._may_resume:
            for path in self._paths():
                await self._resume(path)
                if self._file:
                    break
        if self._file is None and not self._is_closing.is_set():
            await self._on_thread(lambda: self._delete_files(keep=None))
            await self._build()

    async def _resume(self, path: Path) -> None:
        """Use an existing file, if it has followed this very database since its last purge and its last retention."""
        try:
            file = await self._on_thread(lambda: KeyIndexFile(path, self._tables))
            await self._install(file, resumed=True)
        except INDEX_ERRORS as error:
            if _is_full_disk(error):
                raise
            log.error("STORE DAMAGE: the key index is built again: %s", error)

    async def _build(self) -> None:
        number = max((int(path.stem) for path in self._paths()), default=0) + 1

        def create() -> KeyIndexFile:
            self._delete_files(keep=self._file.path if self._file else None)
            return KeyIndexFile(self._folder / f"{number:06d}.sqlite", self._tables, create=True)

        await self._install(await self._on_thread(create), resumed=False)

    async def _install(self, file: KeyIndexFile, *, resumed: bool) -> None:
        """Bring the file up to date, and use it in place of any other. Failing that, a new file is deleted."""
        try:
            if resumed and not await self._applier.read(file.has_followed, self._writes):
                log.warning("the key index is built again: it is unfinished, too old or another database's")
                return
            if resumed:  # Before it counts as ready, since another file may hold a value that has been purged.
                await self._on_thread(lambda: self._delete_files(keep=file.path))
            for _ in range(2):  # So that little is left for the last round, which holds up the file in use.
                await self._copy_to(file, self._applier.progress)
            async with self._turn:
                await self._copy_to(file, self._applier.progress)
                if self._is_closing.is_set():
                    raise unavailable("the store is closed")
                self._give_up(self._file, may_resume=True)
                self._file, self._may_resume = file, True
                self._needs_file.clear()
                self._is_ready.set()
                await self._close_failed()
                await self._on_thread(lambda: self._delete_files(keep=file.path))
        finally:
            if file is not self._file and file not in self._failed:
                with suppress(*INDEX_ERRORS):
                    await self._on_thread(file.close if resumed else file.delete)

    def _paths(self) -> list[Path]:
        """Return the files, oldest first. There are two while a new one is built beside the one in use."""
        return sorted(self._folder.glob("[0-9]" * 6 + ".sqlite"))

    def _delete_files(self, keep: Path | None) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for path in sorted(self._folder.iterdir()):
            if not (keep and path.name.startswith(keep.name)):
                path.unlink(missing_ok=True)
        sync_path(self._folder)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writes, work)


def _is_full_disk(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
