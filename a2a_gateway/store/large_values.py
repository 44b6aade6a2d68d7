"""Large values, which DuckDB holds in pieces.

It works on 2,048 rows at a time, so a table of 1 MiB values would need 2 GiB to read or checkpoint. A row keeps
its value's first piece, and the others go to a table beside it. The journal, and all code above, see whole values.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from a2a_gateway.store.tables import Row, pieces_table

PIECE_BYTES = 4000  # Just under the size from which DuckDB stores a value out of line.


def split(row: dict[str, Any], column: str) -> Iterator[dict[str, Any]]:
    """Cuts the row's value down to its first piece, and yields the others as rows."""
    value = row[column]
    if value is not None and len(value) > PIECE_BYTES:
        row[column] = value[:PIECE_BYTES]
        for offset in range(PIECE_BYTES, len(value), PIECE_BYTES):
            yield row | {"offset": offset, column: value[offset : offset + PIECE_BYTES]}


def rejoin(cursor: duckdb.DuckDBPyConnection, rows: Sequence[Row]) -> None:
    cut = {row.position: row for row in rows if row.LARGE and len(getattr(row, row.LARGE) or b"") == PIECE_BYTES}
    if not cut:
        return
    table, column = pieces_table(rows[0].TABLE), rows[0].LARGE
    found = cursor.execute(
        f'SELECT position, "offset", "{column}" FROM {table} WHERE {position_filter(list(cut))}'
    ).fetchall()
    pieces = defaultdict(list)
    for position, _, piece in sorted(found):
        pieces[position].append(piece)
    for position, rest in pieces.items():
        setattr(cut[position], column, b"".join([getattr(cut[position], column), *rest]))


def in_batches(
    cursor: duckdb.DuckDBPyConnection, table: str, positions: Sequence[int], most_bytes: int
) -> Iterator[str]:
    """Conditions that pick these rows, in this order, in runs of about `most_bytes` and of at least one row."""
    if not positions:
        return
    query = f"SELECT position, count(*) FROM {pieces_table(table)} WHERE {position_filter(positions)} GROUP BY position"
    further_pieces = dict(cursor.execute(query).fetchall())
    batch: list[int] = []
    size = 0
    for position in positions:
        row_size = (1 + further_pieces.get(position, 0)) * PIECE_BYTES
        if batch and size + row_size > most_bytes:
            yield position_filter(batch)
            batch, size = [], 0
        batch.append(position)
        size += row_size
    yield position_filter(batch)


def position_filter(positions: Sequence[int]) -> str:
    return f"position BETWEEN {min(positions)} AND {max(positions)} AND position IN ({', '.join(map(str, positions))})"
