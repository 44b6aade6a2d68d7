"""What the rest of the gateway sees of the store."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from typing import Any, TypeVar

from a2a_gateway.errors import GatewayError, StoreDamaged
from a2a_gateway.shares import FairExecutor, own_queue_for
from a2a_gateway.store.database import Database
from a2a_gateway.store.faults import DATABASE_ERRORS, describe
from a2a_gateway.store.follower import Follower
from a2a_gateway.store.journal import Journal
from a2a_gateway.store.key_index.key_index import KeyIndex
from a2a_gateway.store.rebuild import WHAT_TO_DO, Rebuilder
from a2a_gateway.store.recovery import recover
from a2a_gateway.store.tables import Epoch, Row, lookup_of
from a2a_gateway.store.transaction import KeyLocks, Transaction
from a2a_gateway.store.watermark import WatermarkFile
from a2a_gateway.store.writer import Writer

R = TypeVar("R", bound=Row)
T = TypeVar("T")

_MOST_SCANS = 4
_BYTES_PER_SCAN = 64 * 2**20  # A query spills to disk, but only with this much memory to work in.
_INDEX_WAIT_SECONDS = 10  # At a start. A key index that takes longer is built while calls are served.


class Store:
    """Every read sees every acknowledged row, whether or not DuckDB has it yet."""

    epoch: Epoch

    def __init__(self, rebuilder: Rebuilder, writer: Writer, follower: Follower) -> None:
        self.folder, self.blueprint, self.settings = rebuilder.folder, rebuilder.blueprint, rebuilder.settings
        self.writer, self.follower = writer, follower
        self._locks = KeyLocks()
        self.keys = KeyIndex(self.folder.keys, self.blueprint.tables, writer, follower)
        scans = min(_MOST_SCANS, self.settings.memory_bytes // _BYTES_PER_SCAN)
        self._scans = FairExecutor("scan", threads=scans, threads_each=1)
        self.chore = asyncio.Lock()
        """Snapshots, purges, retention, exports and checks take turns, as each needs the files to hold still."""

    @property
    def failure(self) -> str | None:
        return self.writer.failure or self.follower.failure

    def transaction(self) -> Transaction:
        return Transaction(self.writer, self._locks)

    async def append(self, *rows: Row, admitted: bool = False) -> None:
        """For rows that depend on no others. Returns once they are durable."""
        await self.writer.append(rows, admitted=admitted)

    def audit_row(self, action: str, details: dict[str, Any]) -> Row:
        return self.blueprint.audit_row(action, details, self.epoch.id)

    async def latest(self, row_type: type[R], *key: str) -> R | None:
        return (await self.latest_of_each(row_type, [key]))[0]

    async def latest_of_each(self, row_type: type[R], keys: Sequence[Sequence[str]]) -> list[R | None]:
        return await self.look_up(row_type, [lookup_of(row_type, *key) for key in keys])

    async def look_up(
        self, row_type: type[R], lookups: Sequence[bytes], *, discreet: bool = False, values: bool = True
    ) -> list[R | None]:
        """The newest row with each lookup. It does not wait for a fold, a checkpoint or a snapshot.

        With `discreet`, every key costs the same work, so that the time taken does not show which ones exist.
        Without `values`, a large value may have nothing but its length.
        """
        unfolded = self.writer.newest_unfolded
        found = {lookup: row for lookup in lookups if isinstance(row := unfolded.get(lookup), row_type)}
        if wanted := [lookup for lookup in lookups if discreet or lookup not in found]:
            for row in await self.keys.newest(row_type, wanted, discreet=discreet, values=values):
                found.setdefault(row.lookup or b"", row)
        return [found.get(lookup) for lookup in lookups]

    async def select(self, row_type: type[R], clauses: str, parameters: Sequence[Any] = ()) -> list[R]:
        return await self.scan(lambda database: database.rows(row_type, clauses, parameters))

    async def scan(self, work: Callable[[Database], T]) -> T:
        """`work` may be run more than once."""
        await self.follower.catch_up()
        # A share's next query begins once the event loop has dealt with the last one's rows. Otherwise large results
        # would come faster than the loop takes them, and leave it no time for other calls.
        async with own_queue_for(self._scans):
            return await self.follower.read(work, self._scans)

    async def long_scan(self, work: Callable[[Database], T]) -> T:
        await self.follower.catch_up()
        return await self.follower.read(work, None)

    def close(self) -> None:
        self._scans.shutdown()


@contextmanager
def holding(rebuilder: Rebuilder) -> Iterator[None]:
    """Lock the data folder, and put DuckDB's errors in the operator's terms."""
    if not rebuilder.folder.root.is_dir():
        raise StoreDamaged(f"the store's folder, {rebuilder.folder.root}, is missing.\n{WHAT_TO_DO}")
    with rebuilder.folder.locked(rebuilder.settings.lock_wait_seconds):
        try:
            yield
        except DATABASE_ERRORS as error:
            raise GatewayError(f"the store cannot be used: {describe(error)}") from None


@asynccontextmanager
async def open_store(rebuilder: Rebuilder) -> AsyncIterator[Store]:
    folder, settings = rebuilder.folder, rebuilder.settings
    with holding(rebuilder), ExitStack() as stack:
        database, progress = recover(rebuilder)
        stack.callback(database.close)
        watermark = stack.enter_context(closing(WatermarkFile(folder.watermark)))
        watermark.settle(progress.format, progress.epoch, progress.sequence, closed_cleanly=False)
        journal = stack.enter_context(closing(Journal(folder.journal, watermark, settings.segment_bytes)))
        writer = Writer(journal, progress, settings.queue_bytes)
        follower = Follower(rebuilder, writer, watermark, database, progress)
        store = stack.enter_context(closing(Store(rebuilder, writer, follower)))
        try:
            [store.epoch] = await store.select(Epoch, "ORDER BY position DESC LIMIT 1")
            with suppress(TimeoutError):
                await asyncio.wait_for(store.keys.ready(), _INDEX_WAIT_SECONDS)
            yield store
        finally:
            await writer.close()
            await store.keys.close()
            if await follower.close():
                with suppress(OSError):
                    watermark.settle(progress.format, progress.epoch, writer.sequence, closed_cleanly=True)
            if follower.lost.done():
                raise follower.lost.result()
