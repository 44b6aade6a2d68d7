"""What the rest of the gateway sees of the store."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any, TypeVar

import duckdb

from a2a_gateway.config.settings import StoreSettings
from a2a_gateway.errors import StoreDamaged
from a2a_gateway.store.database import Database
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.journal import Journal
from a2a_gateway.store.recovery import recover
from a2a_gateway.store.tables import Epoch, Row, lookup_of
from a2a_gateway.store.transaction import KeyLocks, Transaction
from a2a_gateway.store.watermark import Watermark, WatermarkFile
from a2a_gateway.store.writer import Writer, unavailable

R = TypeVar("R", bound=Row)
T = TypeVar("T")

_READER_THREADS = 4


class Store:
    """Every read sees every acknowledged row, whether or not DuckDB has it yet."""

    def __init__(self, writer: Writer, readers: ThreadPoolExecutor) -> None:
        self._writer, self._readers = writer, readers
        self._locks = KeyLocks()
        self.epoch = _rows(writer.database, Epoch, "ORDER BY position DESC LIMIT 1")[0]

    @property
    def failure(self) -> str | None:
        return self._writer.journal_failure or self._writer.database_failure

    @property
    def journal_failure(self) -> str | None:
        return self._writer.journal_failure

    @property
    def sequence(self) -> int:
        return self._writer.sequence

    def transaction(self) -> Transaction:
        return Transaction(self._writer, self._locks)

    def append(self, *rows: Row, admitted: bool = False) -> asyncio.Future[None]:
        """For rows that depend on no others. They are queued at once; await the result to know they are durable."""
        return asyncio.shield(self._writer.append(rows, admitted=admitted))

    async def latest(self, row_type: type[R], *key: str) -> R | None:
        """The newest row with this KEY. It never waits for the writer."""
        lookup = lookup_of(row_type, *key)
        if isinstance(row := self._writer.unfolded.get(lookup), row_type):
            return row
        return await self._read(lambda database: _newest(database, row_type, lookup))

    async def select(self, row_type: type[R], clauses: str, parameters: Sequence[Any] = ()) -> list[R]:
        """`clauses` follow FROM. They are the program's own text; values go in `parameters`."""
        await self._writer.catch_up()
        return await self._read(lambda database: _rows(database, row_type, clauses, parameters))

    async def _read(self, work: Callable[[Database], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._readers, work, self._writer.database)
        except duckdb.Error as error:
            raise unavailable(f"DuckDB cannot be read: {type(error).__name__}") from error


@asynccontextmanager
async def open_store(folder: DataFolder, settings: StoreSettings) -> AsyncIterator[Store]:
    if not folder.root.is_dir():
        raise StoreDamaged(f"{folder.root} is missing")
    with ExitStack() as stack:
        stack.enter_context(folder.locked(settings.lock_wait_seconds))
        database, progress = recover(folder, settings)
        stack.callback(database.close)
        watermark = stack.enter_context(closing(WatermarkFile(folder.watermark)))
        journal = stack.enter_context(closing(Journal(folder.journal, watermark, settings.segment_bytes)))
        watermark.settle(Watermark(progress.epoch, progress.sequence))
        readers = stack.enter_context(ThreadPoolExecutor(_READER_THREADS, "reader"))
        writer = Writer(journal, database, progress, settings.queue_bytes)
        try:
            yield Store(writer, readers)
        finally:
            await writer.close()


def _rows(database: Database, row_type: type[R], clauses: str, parameters: Sequence[Any] = ()) -> list[R]:
    columns = row_type.__struct_fields__
    listed = ", ".join(f'"{column}"' for column in columns)
    found = database.query(f'SELECT {listed} FROM "{row_type.TABLE}" {clauses}', parameters)  # noqa: S608
    return [row_type(**dict(zip(columns, values, strict=True))) for values in found]


def _newest(database: Database, row_type: type[R], lookup: bytes) -> R | None:
    # In two steps, so that the values of older versions are not read.
    [(position,)] = database.query(f'SELECT max(position) FROM "{row_type.TABLE}" WHERE lookup = ?', [lookup])  # noqa: S608
    if position is None:
        return None
    return next(iter(_rows(database, row_type, "WHERE position = ?", [position])), None)
