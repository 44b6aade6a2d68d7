"""A frame is the journal's unit: one batch of rows that are synced together.

Each frame has its own checksums, with no chain between frames, so that a purge can rewrite one frame alone.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from a2a_gateway.store.tables import Row

# The magic is not valid UTF-8, so no caller can plant what looks like a frame inside a value.
MAGIC = b"A2G\xff"
# Magic, format, epoch id, sequence number, the payload's length and CRC-32; then a CRC-32 of those.
_FIELDS = struct.Struct(">4sH16sQQI")
_CHECKSUM = struct.Struct(">I")
HEADER_BYTES = _FIELDS.size + _CHECKSUM.size

StoredRow = tuple[str, dict[str, Any]]
_ROWS = msgspec.msgpack.Decoder(list[StoredRow])
_table_of = attrgetter("TABLE")


class JournalFrame(NamedTuple):
    """A journal frame is one numbered batch of encoded rows."""

    epoch: str
    sequence: int
    payload: bytes
    """MessagePack: a list of [table, {column: value}]."""
    format: int

    @classmethod
    def of(cls, epoch: str, sequence: int, rows: Sequence[Row], format_version: int) -> "JournalFrame":
        payload = msgspec.msgpack.encode([*zip(map(_table_of, rows), rows, strict=True)])
        return cls(epoch, sequence, payload, format_version)

    def rows(self) -> list[StoredRow]:
        return _ROWS.decode(self.payload)

    def may_hold(self, tables: Iterable[str]) -> bool:
        """Whether it may have rows of these tables. This test is quick, and spares decoding most frames."""
        return any(table.encode() in self.payload for table in tables)

    def encode(self) -> bytes:
        epoch, checksum = bytes.fromhex(self.epoch), zlib.crc32(self.payload)
        fields = _FIELDS.pack(MAGIC, self.format, epoch, self.sequence, len(self.payload), checksum)
        return fields + _CHECKSUM.pack(zlib.crc32(fields)) + self.payload


class CorruptRange(NamedTuple):
    """A corrupt range is a run of bytes in a segment that is not a whole frame."""

    start: int
    end: int
    sequence: int | None
    """The number of the damaged frame, if its header is whole."""


def read_frames(content: bytes) -> Iterator[JournalFrame | CorruptRange]:
    offset = 0
    while offset < len(content):
        if (header := _header_at(content, offset)) is None:
            end = _next_header(content, offset + 1)
            yield CorruptRange(offset, end, None)
        else:
            _, format_version, epoch, sequence, length, checksum = header
            payload = content[offset + HEADER_BYTES : offset + HEADER_BYTES + length]
            end = offset + HEADER_BYTES + len(payload)
            is_whole = len(payload) == length and zlib.crc32(payload) == checksum
            yield (
                JournalFrame(epoch.hex(), sequence, payload, format_version)
                if is_whole
                else CorruptRange(offset, end, sequence)
            )
        offset = end


def _header_at(content: bytes, offset: int) -> tuple[Any, ...] | None:
    header = content[offset : offset + HEADER_BYTES]
    fields, checksum = header[: _FIELDS.size], header[_FIELDS.size :]
    if not header.startswith(MAGIC) or checksum != _CHECKSUM.pack(zlib.crc32(fields)):
        return None
    return _FIELDS.unpack(fields)


def _next_header(content: bytes, offset: int) -> int:
    while (offset := content.find(MAGIC, offset)) >= 0:
        if _header_at(content, offset):
            return offset
        offset += 1
    return len(content)
