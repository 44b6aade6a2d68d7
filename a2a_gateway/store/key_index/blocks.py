"""Blocks are the key index's copies of rows, compressed together with their neighbours and found by position."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from a2a_gateway.store.key_index.checksums import KeyIndexDamaged, checked, with_checksum
from a2a_gateway.store.key_index.inserts import insert_pairs

# Larger blocks compress little better, and a read unpacks a whole one.
_BLOCK_ROWS, _BLOCK_BYTES = 32, 8192
_POSITION_BITS = 48
_RAW_DEFLATE = -15
_BLOCK = msgspec.msgpack.Decoder(dict[int, msgspec.Raw])

SCHEMA = "CREATE TABLE blocks (id INTEGER PRIMARY KEY, content BLOB)"
"""A block's id is its table's number, and then the position of its last row."""


def write_rows(connection: sqlite3.Connection, salt: int, table: int, rows: Sequence[tuple[Any, ...]]) -> None:
    """Store rows that each consist of a position, a lookup and the other columns. The lookup is not kept."""
    blocks = []
    for block in _in_blocks(rows):
        block_id = table << _POSITION_BITS | next(reversed(block))
        content = zlib.compress(msgspec.msgpack.encode(block), wbits=_RAW_DEFLATE)
        blocks.append((block_id, with_checksum(content, salt ^ block_id)))
    insert_pairs(connection, "blocks", blocks)


def read_row(connection: sqlite3.Connection, salt: int, table: int, position: int) -> list[Any]:
    """Return a row's columns after the position and the lookup."""
    if (row := read_block(connection, salt, table, position).get(position)) is None:
        raise KeyIndexDamaged("a block of rows is missing")
    return msgspec.msgpack.decode(row, type=list[Any])


def read_block(connection: sqlite3.Connection, salt: int, table: int, position: int) -> dict[int, msgspec.Raw]:
    """Return the first block of this table that reaches the position, or an empty block."""
    query = "SELECT id, content FROM blocks WHERE id >= ? ORDER BY id LIMIT 1"
    for block_id, stored in connection.execute(query, [table << _POSITION_BITS | position]).fetchall():
        if block_id >> _POSITION_BITS == table:
            return _unpacked(block_id, stored, salt)
    return {}


def count_rows(connection: sqlite3.Connection, salt: int) -> int:
    """Read and check every block, and return the number of rows."""
    blocks = connection.execute("SELECT id, content FROM blocks")
    return sum(len(_unpacked(block_id, stored, salt)) for block_id, stored in blocks)


def _unpacked(block_id: int, stored: object, salt: int) -> dict[int, msgspec.Raw]:
    return _BLOCK.decode(zlib.decompress(checked(stored, salt ^ abs(block_id), "a block of rows"), _RAW_DEFLATE))


def _in_blocks(rows: Sequence[tuple[Any, ...]]) -> Iterator[dict[int, msgspec.Raw]]:
    block: dict[int, msgspec.Raw] = {}
    size = 0
    for row in rows:
        block[row[0]] = encoded = msgspec.Raw(msgspec.msgpack.encode(row[2:]))
        size += len(encoded)
        if len(block) == _BLOCK_ROWS or size >= _BLOCK_BYTES:
            yield block
            block, size = {}, 0
    if block:
        yield block
