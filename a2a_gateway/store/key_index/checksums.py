"""Checksums for the key index's values."""

import zlib

_CHECKSUM_BYTES = 4


class KeyIndexDamaged(Exception):
    """The key index does not hold what was written to it."""


def with_checksum(content: bytes, seed: int) -> bytes:
    """`seed` names the file and the row, so that a value which is whole but out of place fails too."""
    return content + _checksum(content, seed)


def checked(stored: object, seed: int, what: str) -> bytes:
    """The content that `with_checksum` was given."""
    if isinstance(stored, bytes) and stored[-_CHECKSUM_BYTES:] == _checksum(content := stored[:-_CHECKSUM_BYTES], seed):
        return content
    raise KeyIndexDamaged(f"{what} is missing or damaged")


def _checksum(content: bytes, seed: int) -> bytes:
    return zlib.crc32(content, zlib.crc32(seed.to_bytes(8))).to_bytes(_CHECKSUM_BYTES)
