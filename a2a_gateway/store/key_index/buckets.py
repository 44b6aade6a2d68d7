"""Buckets are the key index's map from a lookup to the positions of its first and its newest row.

Lookups are hashed into a fixed number of buckets, each one SQLite row that is only appended to. The checksum of every
bucket is in memory, so a bucket that is damaged, missing or out of date is noticed, and an absence can be trusted.

One random insert would cost a page on disk. So new entries go to a log and wait in memory, and the buckets take them
one partition at a time, in order.
"""

import sqlite3
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from a2a_gateway.store.key_index.checksums import KeyIndexDamaged, checked, with_checksum
from a2a_gateway.store.key_index.inserts import insert_pairs

_LOOKUP_BYTES, _POSITION_BYTES = 16, 6
_ENTRY_BYTES = _LOOKUP_BYTES + _POSITION_BYTES
_BUCKET_BITS = 20  # Their checksums take 4 MiB. With a billion keys a bucket has 21 KB.
_GROUP_BITS, _PARTITION_BITS = 12, 6  # Waiting entries are kept by group, so that a search passes a few hundred.
_PARTITIONS = 1 << _PARTITION_BITS
MERGE_EVERY = 16_384
"""New entries between two merges of a partition. A start replays the log of one round: about a million."""

SCHEMA = """
CREATE TABLE buckets (id INTEGER PRIMARY KEY, entries BLOB);
CREATE TABLE checksums (partition INTEGER PRIMARY KEY, content BLOB);
CREATE TABLE log (id INTEGER PRIMARY KEY, entries BLOB)
"""


class BucketState(msgspec.Struct):
    """The bucket state is the part of the index's header about the buckets. It is committed with each change."""

    log_end: int = 0
    """The id of the log's next row."""
    merged_to: list[int] = msgspec.field(default_factory=lambda: [0] * _PARTITIONS)
    """For each partition, the first row of the log that its buckets lack."""
    digests: list[int] = msgspec.field(default_factory=lambda: [0] * _PARTITIONS)
    """For each partition, the checksum of its buckets' checksums; 0 before its first merge."""
    merges: int = 0
    since_merge: int = 0


def entry(lookup: bytes, position: int) -> bytes:
    return lookup + position.to_bytes(_POSITION_BYTES)


class HashBuckets:
    """The hash buckets map lookups to positions. A write has two steps, and readers see it only after the second."""

    def __init__(self, connection: sqlite3.Connection, salt: int, state: BucketState) -> None:
        self._salt, self._state = salt, state
        self._checksums = array("I", [0]) * (1 << _BUCKET_BITS)
        self._waiting = [bytearray() for _ in range(1 << _GROUP_BITS)]
        self._load_checksums(connection)
        self._replay_log(connection)

    def log(self, connection: sqlite3.Connection, entries: list[bytes]) -> None:
        """Write entries to the log. After the commit, `add` makes them visible."""
        state = self._state
        content = with_checksum(b"".join(entries), self._salt ^ state.log_end)
        connection.execute("INSERT INTO log VALUES (?, ?)", [state.log_end, content])
        state.log_end += 1
        state.since_merge += len(entries)

    def add(self, entries: Iterable[bytes]) -> None:
        """Make logged entries visible. A key that is written again and again keeps only its first and its newest."""
        for each in entries:
            lookup = each[:_LOOKUP_BYTES]
            waiting = self._waiting[self._bucket_of(lookup) >> (_BUCKET_BITS - _GROUP_BITS)]
            if lookup in waiting and len(offsets := _offsets(waiting, lookup)) > 1:
                waiting[offsets[-1] : offsets[-1] + _ENTRY_BYTES] = each
            else:
                waiting += each

    @property
    def is_merge_due(self) -> bool:
        return self._state.since_merge >= MERGE_EVERY

    def merge(self, connection: sqlite3.Connection) -> "array[int]":
        """Move the next partition's waiting entries to its buckets. After the commit, `merged` makes that visible."""
        state = self._state
        partition = state.merges % _PARTITIONS
        additions: dict[int, bytes] = defaultdict(bytes)
        for each in chain.from_iterable(map(_entries_in, self._waiting[_share(partition, _GROUP_BITS)])):
            additions[self._bucket_of(each)] += each
        buckets = _share(partition, _BUCKET_BITS)
        checksums = self._checksums[buckets]
        for bucket, entries in additions.items():
            # From the checksum in memory, so damage that is in the bucket already stays noticeable.
            checksums[bucket - buckets.start] = zlib.crc32(entries, self._checksums[bucket])
        appending = "ON CONFLICT (id) DO UPDATE SET entries = CAST(entries || excluded.entries AS BLOB)"
        insert_pairs(connection, "buckets", sorted(additions.items()), appending)
        connection.execute("REPLACE INTO checksums VALUES (?, ?)", [partition, checksums.tobytes()])
        state.merged_to[partition], state.digests[partition] = state.log_end, zlib.crc32(checksums)
        state.merges, state.since_merge = state.merges + 1, state.since_merge - MERGE_EVERY
        connection.execute("DELETE FROM log WHERE id < ?", [min(state.merged_to)])
        return checksums

    def merged(self, checksums: "array[int]") -> None:
        partition = (self._state.merges - 1) % _PARTITIONS
        self._checksums[_share(partition, _BUCKET_BITS)] = checksums
        groups = _share(partition, _GROUP_BITS)
        self._waiting[groups] = [bytearray() for _ in self._waiting[groups]]

    def _bucket_of(self, lookup: bytes) -> int:
        """Multiply-shift hashing by the salt, so that a caller cannot choose keys that share a bucket."""
        return (int.from_bytes(lookup[:8]) * (self._salt | 1) & 0xFFFF_FFFF_FFFF_FFFF) >> (64 - _BUCKET_BITS)

    def positions(self, connection: sqlite3.Connection, lookup: bytes) -> list[int]:
        """Return the lookup's positions, oldest first."""
        bucket = self._bucket_of(lookup)
        entries = bytes(self._waiting[bucket >> (_BUCKET_BITS - _GROUP_BITS)])
        if bucket >> (_BUCKET_BITS - _PARTITION_BITS) < self._state.merges:  # No other partition has buckets yet.
            entries = self._stored(connection, bucket) + entries
        if lookup not in entries:
            return []
        return [int.from_bytes(entries[at + _LOOKUP_BYTES : at + _ENTRY_BYTES]) for at in _offsets(entries, lookup)]

    def _stored(self, connection: sqlite3.Connection, bucket: int) -> bytes:
        [(stored,)] = connection.execute("SELECT entries FROM buckets WHERE id = ?", [bucket]).fetchall() or [(b"",)]
        if not isinstance(stored, bytes) or zlib.crc32(stored) != self._checksums[bucket]:
            raise KeyIndexDamaged("a bucket of keys is missing, damaged or out of date")
        return stored

    def _load_checksums(self, connection: sqlite3.Connection) -> None:
        stored = dict(connection.execute("SELECT partition, content FROM checksums").fetchall())
        for partition in range(min(self._state.merges, _PARTITIONS)):
            content = stored.get(partition)
            if not isinstance(content, bytes) or zlib.crc32(content) != self._state.digests[partition]:
                raise KeyIndexDamaged("the buckets' checksums are missing, damaged or out of date")
            self._checksums[_share(partition, _BUCKET_BITS)] = array("I", content)

    def _replay_log(self, connection: sqlite3.Connection) -> None:
        merged_to, shift = self._state.merged_to, _BUCKET_BITS - _PARTITION_BITS
        rows = connection.execute("SELECT entries FROM log WHERE id >= ? ORDER BY id", [min(merged_to)])
        for number in range(min(merged_to), self._state.log_end):
            [stored] = rows.fetchone() or [None]
            entries = _entries_in(checked(stored, self._salt ^ number, "a part of the log"))
            self.add(each for each in entries if number >= merged_to[self._bucket_of(each) >> shift])
        rows.close()

    def check(self, connection: sqlite3.Connection) -> None:
        """Read every bucket."""
        found = array("I", [0]) * len(self._checksums)
        for bucket, stored in connection.execute("SELECT id, entries FROM buckets"):
            if isinstance(stored, bytes) and 0 <= bucket < len(found):
                found[bucket] = zlib.crc32(stored)
        if found != self._checksums:
            raise KeyIndexDamaged("a bucket of keys is missing, damaged or out of date")


def _share(partition: int, bits: int) -> slice:
    """Return a partition's slice of a list that has 2**bits items."""
    return slice(partition << (bits - _PARTITION_BITS), (partition + 1) << (bits - _PARTITION_BITS))


def _entries_in(entries: bytes | bytearray) -> Iterator[bytes]:
    content = bytes(entries)
    return (content[at : at + _ENTRY_BYTES] for at in range(0, len(content), _ENTRY_BYTES))


def _offsets(entries: bytes | bytearray, lookup: bytes) -> list[int]:
    """Return the offsets of the entries with this lookup. The same bytes across two entries are no match."""
    offsets, at = [], -1
    while (at := entries.find(lookup, at + 1)) >= 0:
        if at % _ENTRY_BYTES == 0:
            offsets.append(at)
    return offsets
