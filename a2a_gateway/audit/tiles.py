"""A tile is the stored Merkle hash of 256 audit records."""

from a2a_gateway.audit.checkpoints import MerkleTileRow
from a2a_gateway.store.database import Database

_PAGE_TILES = 4096


class MerkleTiles:
    """The tiles of one epoch, by number. They are read a page at a time, so that memory does not grow with the log."""

    def __init__(self, database: Database, epoch: str) -> None:
        self._database, self._epoch = database, epoch
        self._page_number, self._page = -1, dict[int, bytes]()
        [(self.count,)] = database.query(f"SELECT count(*) FROM {MerkleTileRow.TABLE} WHERE epoch = ?", [epoch])

    def __getitem__(self, number: int) -> bytes:
        """Return a tile's hash. A tile that was removed gives empty bytes, which match no hash."""
        if (page_number := number // _PAGE_TILES) != self._page_number:
            query = f"SELECT number, hash FROM {MerkleTileRow.TABLE} WHERE epoch = ? AND number >= ? AND number < ?"
            bounds = page_number * _PAGE_TILES, (page_number + 1) * _PAGE_TILES
            self._page_number, self._page = page_number, dict(self._database.query(query, [self._epoch, *bounds]))
        return self._page.get(number) or b""
