"""Large values are stored in DuckDB in pieces.

DuckDB works on 2,048 rows at a time, so a table of 1 MiB values would need 2 GiB to read or checkpoint. A row keeps its
value's first piece, and the others go to a table beside it. The journal, and all code above, see whole values.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from a2a_gateway.store.tables import Row, pieces_table

PIECE_BYTES = 4000  # Just under the size from which DuckDB stores a value out of line.


def split(rows: Sequence[dict[str, Any]], column: str) -> Iterator[dict[str, Any]]:
    """Cut each row's value down to its first piece, and yield the other pieces as rows."""
    for row in rows:
        if (value := row[column]) is not None and len(value) > PIECE_BYTES:
            row[column] = value[:PIECE_BYTES]
            for offset in range(PIECE_BYTES, len(value), PIECE_BYTES):
                yield row | {"offset": offset, column: value[offset : offset + PIECE_BYTES]}


def rejoin(cursor: duckdb.DuckDBPyConnection, rows: Sequence[Row]) -> None:
    """Make the large values of these rows whole again."""
    cut = {row.position: row for row in rows if row.LARGE and len(getattr(row, row.LARGE) or b"") == PIECE_BYTES}
    if not cut:
        return
    column = rows[0].LARGE
    for position, rest in later_pieces(cursor, rows[0].TABLE, column, position_filter(list(cut))).items():
        setattr(cut[position], column, b"".join([getattr(cut[position], column), *rest]))


def later_pieces(cursor: duckdb.DuckDBPyConnection, table: str, column: str, condition: str) -> dict[int, list[bytes]]:
    """Return the pieces after the first of each matching row, by position. A purged value has none."""
    query = f'SELECT position, "offset", "{column}" FROM {pieces_table(table)} WHERE "{column}" IS NOT NULL'
    pieces = defaultdict(list)
    for position, _, piece in sorted(cursor.execute(f"{query} AND {condition}").fetchall()):
        pieces[position].append(piece)
    return pieces


def in_batches(
    cursor: duckdb.DuckDBPyConnection, table: str, positions: Sequence[int], most_bytes: int
) -> Iterator[str]:
    """Yield conditions that pick these rows in order, in batches of about `most_bytes` and of at least one row."""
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
    """Return the SQL condition for the rows at these positions."""
    return f"position BETWEEN {min(positions)} AND {max(positions)} AND position IN ({', '.join(map(str, positions))})"
