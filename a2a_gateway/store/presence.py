"""Which keys the store may have, so that a new one, as most tasks and writes have, costs no query.

These are Bloom filters of bounded size: they never miss a key, and as they fill more look-ups merely go to DuckDB.
"""

import mmap
import struct
from collections.abc import Iterable

from a2a_gateway.store.database import Database, indexed_tables, read_progress

_MOST_BYTES = 8 * 2**20  # With five million keys, about 1 in 50 new ones is looked up in vain.
_BYTES_FOR_A_KEY = 4
# A lookup is a hash already. Each of its first two words picks a byte and, counting from the top, a bit of it.
_WORDS = struct.Struct(">II")
_WORDS_IN_SQL = "unnest([('0x' || hex(lookup)[1:8])::UINT32, ('0x' || hex(lookup)[9:16])::UINT32])"


class Presence:
    def __init__(self) -> None:
        self._latest = _empty()
        self._filters: tuple[bytes | mmap.mmap, ...] = ()

    def add(self, lookups: Iterable[bytes]) -> None:
        for lookup in lookups:
            for word in _WORDS.unpack_from(lookup):
                self._latest[(word >> 3) % _MOST_BYTES] |= 128 >> (word & 7)

    def may_have(self, lookup: bytes) -> bool:
        one, other = _WORDS.unpack_from(lookup)
        for bits in self._filters:
            if bits[(one >> 3) % len(bits)] & 128 >> (one & 7) and bits[(other >> 3) % len(bits)] & 128 >> (other & 7):
                return True
        return not self._filters

    def renew(self, surveyed: bytes) -> None:
        """From a survey that began after the last renewal, of all that was acknowledged by then."""
        meanwhile, self._latest = self._latest, _empty()
        self._filters = surveyed, meanwhile, self._latest


def survey_keys(database: Database) -> bytes:
    with database.transaction() as cursor:
        tables, counts = indexed_tables(cursor), read_progress(cursor).counts
        size = min(_MOST_BYTES, 1024 + _BYTES_FOR_A_KEY * sum(counts.get(table, 0) for table in tables))
        lookups = " UNION ALL ".join(f'SELECT lookup FROM "{table}"' for table in tables)
        words = f"SELECT {_WORDS_IN_SQL} AS word FROM ({lookups}) WHERE lookup IS NOT NULL"
        query = f"SELECT bitstring_agg((word % {8 * size})::INTEGER, 0, {8 * size - 1})::BLOB FROM ({words})"
        [(bits,)] = cursor.execute(query).fetchall()
    return bits or bytes(size)


def _empty() -> mmap.mmap:
    """Its pages take no memory until they are written."""
    return mmap.mmap(-1, _MOST_BYTES, mmap.MAP_PRIVATE)
