"""Signed checkpoints cover the audit records. They are kept in the store and in data/checkpoints/."""

import asyncio
import base64
import logging
from collections.abc import Sequence
from typing import Any

from a2a_gateway._lib.files import replace_file
from a2a_gateway._lib.run_to_end import shielded
from a2a_gateway._lib.shares import GATEWAY_SHARE, counted_against
from a2a_gateway.audit.merkle import HASH_BYTES, TILE_LEAVES, MerkleFrontier, leaf_hash
from a2a_gateway.audit.reader import AuditReader
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.audit.signed_notes import (
    AuditCheckpoint,
    CheckpointError,
    origin_of,
    sign_checkpoint,
    verify_checkpoint,
)
from a2a_gateway.errors import GatewayError, StoreDamaged
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import PrivateKey, PublicKey
from a2a_gateway.store.database import Database
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, StoreEpochRow

log = logging.getLogger(__name__)

_WHAT_TO_DO = """\
`a2a-gateway audit verify` says more. You can:
  - move data/store.duckdb elsewhere, so that the next start rebuilds it from a snapshot and the journal; or
  - run `a2a-gateway store restore --new-epoch`, which goes on from what is there and records that."""


class CheckpointRow(Row, kw_only=True):
    """A checkpoint row stores a signed checkpoint, with the state from which the next one is made."""

    TABLE = "audit_checkpoints"
    KEY = ("epoch",)
    SHARED = True
    EXPIRED = "{superseded}"

    epoch: str
    size: int
    note: str
    peaks: bytes
    """The tree's frontier. The next checkpoint grows from it, so it never takes in an edit to an older record."""

    def frontier(self) -> MerkleFrontier:
        return MerkleFrontier(
            self.size, [self.peaks[at : at + HASH_BYTES] for at in range(0, len(self.peaks), HASH_BYTES)]
        )


class MerkleTileRow(Row, kw_only=True):
    """A tile row stores the Merkle hash of one run of 256 audit records."""

    TABLE = "audit_tiles"
    SHARED = True

    epoch: str
    number: int
    hash: bytes


def checkpoint_files(folder: DataFolder) -> dict[str, str]:
    """Return the newest checkpoint of each epoch, by file name."""
    paths = sorted(folder.checkpoints.glob("*.checkpoint"))
    return {path.name: path.read_bytes().decode(errors="replace") for path in paths}


def newest_checkpoint(database: Database, epoch: str) -> CheckpointRow | None:
    return next(iter(database.rows(CheckpointRow, "WHERE epoch = ? ORDER BY position DESC LIMIT 1", [epoch])), None)


def extend_tree(
    database: Database, folder: DataFolder, epoch: StoreEpochRow, signed: CheckpointRow | None
) -> tuple[MerkleFrontier, list[MerkleTileRow]]:
    """Return the tree with the epoch's later records added, and the tiles that they complete."""
    frontier = signed.frontier() if signed else MerkleFrontier()
    tiles, first = [], epoch.first_position(AuditRow.TABLE)
    for page in AuditReader(database, folder).leaf_pages(first + frontier.size):
        for position, leaf in page:
            if position != first + frontier.size:
                raise GatewayError(f"the audit log lacks record {frontier.size}, so no later one is signed")
            if tile := frontier.append(leaf_hash(leaf)):
                tiles.append(MerkleTileRow(epoch=epoch.id, number=frontier.size // TILE_LEAVES - 1, hash=tile))
    return frontier, tiles


def cite_earlier_log(database: Database, folder: DataFolder) -> dict[str, Any]:
    """Return what a restore's record says of the earlier log: its last known checkpoints, and what is left of it."""
    citation: dict[str, Any] = {"last_checkpoints": list(checkpoint_files(folder).values())}
    for epoch in database.rows(StoreEpochRow, "ORDER BY position DESC LIMIT 1"):
        try:
            kept, _ = extend_tree(database, folder, epoch, newest_checkpoint(database, epoch.id))
        except GatewayError:
            break  # The restore must still be possible. `audit verify` goes on reporting the gap.
        citation["kept_log"] = describe_tree(epoch.id, kept)
    return citation


def describe_tree(epoch: str, tree: MerkleFrontier) -> dict[str, Any]:
    return {"origin": origin_of(epoch), "size": tree.size, "root": base64.b64encode(tree.root).decode()}


class CheckpointSigner:
    """The signer extends the audit log's Merkle tree, and signs checkpoints of it with the audit key."""

    def __init__(self, store: Store, keys: RotatingKeySet) -> None:
        self._store, self._keys = store, keys
        self._file = store.folder.checkpoints / f"{store.epoch.id}.checkpoint"
        self._newest: CheckpointRow | None = None
        self._published: CheckpointRow | None = None
        self._publishing = asyncio.Lock()
        store.replicas.follow(CheckpointRow, self._note)

    @property
    def public_keys(self) -> Sequence[PublicKey]:
        return self._keys.public

    @property
    def signing_key(self) -> PrivateKey:
        return self._keys.private[-1]

    async def resume(self) -> None:
        """Load the newest checkpoint. Raise StoreDamaged if the log contradicts an earlier checkpoint."""
        # This reads DuckDB and not the key index, since the log in DuckDB is what is being checked.
        if row := await self._store.scan(lambda database: newest_checkpoint(database, self._store.epoch.id)):
            self._note(row)
        tree = row.frontier() if row else MerkleFrontier()
        stored, has_all_peaks = self._checkpoint(tree), len(tree.peaks) == tree.size.bit_count()
        try:
            if row and (verify_checkpoint(row.note, self.public_keys) != stored or not has_all_peaks):
                raise CheckpointError("it does not match the tree that is stored with it")
        except CheckpointError as error:
            raise StoreDamaged(f"the audit log's newest checkpoint is wrong: {error}.\n{_WHAT_TO_DO}") from None
        if (note := checkpoint_files(self._store.folder).get(self._file.name)) is None:
            return
        try:
            outside = verify_checkpoint(note, self.public_keys)
        except CheckpointError as error:
            log.error("STORE DAMAGE: %s is set aside: %s", self._file.name, error)
            self._store.folder.move_aside(self._file)
            return
        # The file is written after the row is durable, so it is never ahead.
        if outside.size >= stored.size and outside != stored:
            problem = f"the audit log is not the one of {outside.size} records in {self._file}"
            raise StoreDamaged(f"{problem}.\n{_WHAT_TO_DO}")

    async def sign(self) -> CheckpointRow:
        """Return a checkpoint that covers every record acknowledged before this call."""
        # Shielded: a row that lands without `_newest` following it would make the next checkpoint repeat its tiles.
        with counted_against(GATEWAY_SHARE):  # Not the caller's share, since other callers wait for it.
            return await shielded(self._sign())

    async def publish(self) -> None:
        """Write the newest checkpoint to data/checkpoints/, whichever replica has signed it."""
        async with self._publishing:
            if (newest := self._newest) and newest is not self._published:
                self._file.parent.mkdir(mode=0o700, exist_ok=True)
                await asyncio.to_thread(replace_file, self._file, newest.note.encode())
                self._published = newest

    async def _sign(self) -> CheckpointRow:
        store = self._store
        async with store.exclusive("signing the audit log"):
            tree, tiles = await store.scan(lambda db: extend_tree(db, store.folder, store.epoch, self._newest))
            if self._newest is None or tree.size > self._newest.size:
                note = sign_checkpoint(self._checkpoint(tree), self.signing_key)
                row = CheckpointRow(epoch=store.epoch.id, size=tree.size, note=note, peaks=b"".join(tree.peaks))
                await store.append(*tiles, row, admitted=True)
                self._newest = row
            await self.publish()
            return self._newest

    def _note(self, row: CheckpointRow) -> None:
        if self._newest is None or row.size > self._newest.size:
            self._newest = row

    def _checkpoint(self, tree: MerkleFrontier) -> AuditCheckpoint:
        return AuditCheckpoint(origin_of(self._store.epoch.id), tree.size, tree.root)
