"""Checksums protect each value in the key index."""

import zlib

_CHECKSUM_BYTES = 4


class KeyIndexDamaged(Exception):
    """The key index does not hold what was written to it."""


def with_checksum(content: bytes, seed: int) -> bytes:
    """Append a checksum. `seed` names the file and the row, so that a whole value in the wrong place fails too."""
    return content + _checksum(content, seed)


def checked(stored: object, seed: int, what: str) -> bytes:
    """Return the content that `with_checksum` was given, or raise KeyIndexDamaged."""
    if isinstance(stored, bytes) and stored[-_CHECKSUM_BYTES:] == _checksum(content := stored[:-_CHECKSUM_BYTES], seed):
        return content
    raise KeyIndexDamaged(f"{what} is missing or damaged")


def _checksum(content: bytes, seed: int) -> bytes:
    return zlib.crc32(content, zlib.crc32(seed.to_bytes(8))).to_bytes(_CHECKSUM_BYTES)
