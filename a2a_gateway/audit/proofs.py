"""An inclusion proof shows that one record is in the audit log."""

from a2a_gateway.audit.checkpoints import newest_checkpoint
from a2a_gateway.audit.merkle import TILE_LEAVES, inclusion_path, leaf_hash, root_of
from a2a_gateway.audit.reader import AuditReader
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.audit.signed_notes import write_proof
from a2a_gateway.audit.tiles import MerkleTiles
from a2a_gateway.errors import GatewayError
from a2a_gateway.store.tables import StoreEpochRow


def prove(source: AuditReader, row: AuditRow) -> str:
    """Return a proof against the newest checkpoint of the record's own epoch."""
    [epoch] = source.database.rows(StoreEpochRow, "WHERE id = ?", [row.epoch])
    first, checkpoint = epoch.first_position(AuditRow.TABLE), newest_checkpoint(source.database, epoch.id)
    index = row.position - first
    if checkpoint is None or index >= checkpoint.size:
        raise GatewayError("a restore ended this record's epoch before a checkpoint that covers it was kept")

    def leaves_of(tile: int) -> list[bytes]:
        start, end = tile * TILE_LEAVES, min((tile + 1) * TILE_LEAVES, checkpoint.size)
        return [leaf_hash(each.leaf) for page in source.pages(first + start, first + end) for each in page]

    # A tree splits at powers of two, so the tree over its tiles is the top of the tree over its leaves.
    stored, tile_count = MerkleTiles(source.database, epoch.id), -(-checkpoint.size // TILE_LEAVES)

    def tile_at(number: int) -> bytes:
        return stored[number] if number < checkpoint.size // TILE_LEAVES else root_of(leaves_of(number))

    tile, offset = divmod(index, TILE_LEAVES)
    leaves = leaves_of(tile)
    path = inclusion_path(leaves.__getitem__, range(len(leaves)), offset)
    path += inclusion_path(tile_at, range(tile_count), tile)
    return write_proof(row.leaf, index, path, checkpoint.note)
