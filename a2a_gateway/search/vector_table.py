"""The vector table holds vectors in memory, and finds those nearest to a query."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from a2a_gateway.search.feed import SearchHit

# Of more rows than this, only those whose signs agree most with the query's are compared in full.
MOST_COMPARED = 2000
_FIRST_ROWS = 64
_FREE = 0  # The group of a row that holds nothing.


def _signs(vector: NDArray[np.float16]) -> NDArray[np.uint64]:
    bits = np.packbits(vector > 0).tobytes()
    return np.frombuffer(bits + bytes(-len(bits) % 8), np.uint64)


class VectorTable:
    """The table groups the vectors that have the same facets, so that a filter is worked out once for a group."""

    def __init__(self, dimensions: int) -> None:
        self._vectors = np.zeros((_FIRST_ROWS, dimensions), np.float16)
        self._signs = np.zeros((len(_signs(self._vectors[0])), _FIRST_ROWS), np.uint64)
        self._group_of_row = np.zeros(_FIRST_ROWS, np.intp)
        self._hits: dict[int, SearchHit] = {}
        self._free_rows: list[int] = []
        self._rows_of_key: defaultdict[str, list[int]] = defaultdict(list)
        self._groups: dict[frozenset[str], int] = {}
        self._groups_of_facet: defaultdict[str, list[int]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._hits)

    def add(self, hit: SearchHit, facets: frozenset[str], vector: bytes) -> None:
        row = self._free_rows.pop() if self._free_rows else len(self._hits)
        if row == len(self._vectors):
            self._vectors = np.pad(self._vectors, ((0, row // 2), (0, 0)))
            self._signs = np.pad(self._signs, ((0, 0), (0, row // 2)))
            self._group_of_row = np.pad(self._group_of_row, (0, row // 2))
        if facets not in self._groups:
            self._groups[facets] = len(self._groups) + 1
            for facet in facets:
                self._groups_of_facet[facet].append(self._groups[facets])
        self._vectors[row] = np.frombuffer(vector, np.float16)
        self._signs[:, row] = _signs(self._vectors[row])
        self._group_of_row[row] = self._groups[facets]
        self._hits[row] = hit
        self._rows_of_key[hit.key].append(row)

    def remove(self, key: str) -> None:
        for row in self._rows_of_key.pop(key, ()):
            self._group_of_row[row] = _FREE
            del self._hits[row]
            self._free_rows.append(row)

    def nearest(
        self, vector: bytes, any_of: Collection[str], none_of: Collection[str], *, floor: float, most: int
    ) -> list[SearchHit]:
        wanted = np.frombuffer(vector, np.float16)
        rows = np.flatnonzero(self._allowed_groups(any_of, none_of)[self._group_of_row])
        if len(rows) > MOST_COMPARED:
            differences = np.zeros(len(self._vectors), np.int32)
            for column, word in zip(self._signs, _signs(wanted), strict=True):
                differences += np.bitwise_count(column ^ word)
            rows = rows[np.argpartition(differences[rows], MOST_COMPARED)[:MOST_COMPARED]]
        cosines = np.einsum("ij,j->i", self._vectors[rows].astype(np.float32), wanted.astype(np.float32))
        best = np.argsort(-cosines, kind="stable")[:most]
        return [self._hits[int(rows[place])] for place in best if cosines[place] >= floor]

    def _allowed_groups(self, any_of: Collection[str], none_of: Collection[str]) -> NDArray[np.bool_]:
        allowed = np.full(len(self._groups) + 1, not any_of)
        for facets, is_allowed in ((any_of, True), (none_of, False)):
            for facet in facets:
                allowed[self._groups_of_facet.get(facet, [])] = is_allowed
        allowed[_FREE] = False
        return allowed
