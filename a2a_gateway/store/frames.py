"""The journal's unit: one batch of rows, synced together.

Each frame is checked on its own, with no chain between frames, so one can be rewritten without a value.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from a2a_gateway.store.tables import FORMAT, Row

MAGIC = b"A2GJ"
# Magic, format, epoch id, sequence number, the payload's length and CRC-32; then a CRC-32 of those.
_FIELDS = struct.Struct(">4sH16sQQI")
_CHECKSUM = struct.Struct(">I")
HEADER_BYTES = _FIELDS.size + _CHECKSUM.size

StoredRow = tuple[str, dict[str, Any]]
_ROWS = msgspec.msgpack.Decoder(list[StoredRow])


@dataclass(frozen=True)
class Frame:
    epoch: str
    sequence: int
    payload: bytes
    """MessagePack: a list of [table, {column: value}]."""
    format: int = FORMAT

    @classmethod
    def of(cls, epoch: str, sequence: int, rows: list[Row]) -> "Frame":
        return cls(epoch, sequence, msgspec.msgpack.encode([(row.TABLE, row) for row in rows]))

    def rows(self) -> list[StoredRow]:
        return _ROWS.decode(self.payload)

    def encode(self) -> bytes:
        epoch, checksum = bytes.fromhex(self.epoch), zlib.crc32(self.payload)
        fields = _FIELDS.pack(MAGIC, self.format, epoch, self.sequence, len(self.payload), checksum)
        return fields + _CHECKSUM.pack(zlib.crc32(fields)) + self.payload


@dataclass(frozen=True)
class Rubble:
    """Bytes that are not a whole frame."""

    start: int
    end: int


def read_frames(content: bytes) -> Iterator[Frame | Rubble]:
    offset = 0
    while offset < len(content):
        frame, end = _frame_at(content, offset)
        end = end or _next_header(content, offset + 1)
        yield frame or Rubble(offset, end)
        offset = end


def _frame_at(content: bytes, offset: int) -> tuple[Frame | None, int | None]:
    """The frame, if it is whole, and where it ends, if its header is."""
    header = content[offset : offset + HEADER_BYTES]
    fields, checksum = header[: _FIELDS.size], header[_FIELDS.size :]
    if not header.startswith(MAGIC) or checksum != _CHECKSUM.pack(zlib.crc32(fields)):
        return None, None
    _, format_version, epoch, sequence, length, payload_checksum = _FIELDS.unpack(fields)
    start = offset + HEADER_BYTES
    payload = content[start : start + length]
    if len(payload) != length or zlib.crc32(payload) != payload_checksum:
        return None, start + len(payload)
    return Frame(epoch.hex(), sequence, payload, format_version), start + length


def _next_header(content: bytes, offset: int) -> int:
    while (offset := content.find(MAGIC, offset)) >= 0:
        if _frame_at(content, offset)[1] is not None:
            return offset
        offset += 1
    return len(content)
