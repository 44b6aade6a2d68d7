"""These queries read keyed rows from DuckDB, for the key index to copy, and in its place while it is built."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from a2a_gateway.store.database import Database, row_from
from a2a_gateway.store.large_values import PIECE_BYTES, in_batches, position_filter
from a2a_gateway.store.tables import Row, pieces_table

R = TypeVar("R", bound=Row)

_PAGE_ROWS = 4096


class UnreadValue(msgspec.Struct, frozen=True):
    """An unread value stands in a row for a large value of which only the size was asked."""

    size: int

    def __len__(self) -> int:
        return self.size


def lacks_value(row: Row) -> bool:
    """Whether the row's large value was left out, and so reads as empty. `with_values` fetches it."""
    return bool(row.LARGE) and getattr(row, row.LARGE) == b""


def keyed_pages(database: Database, row_type: type[Row], start: int, end: int) -> Iterator[list[tuple[Any, ...]]]:
    """Yield pages of the rows that have a lookup, from position `start` up to `end`, in order."""
    keyed = "lookup IS NOT NULL AND position >= ? AND position < ?"
    while start < end:
        bounds = [start, start := min(start + _PAGE_ROWS, end)]
        if page := sorted(database.query(_select(row_type, keyed), bounds), key=lambda values: values[0]):
            yield page
        elif start < end:
            query = f'SELECT coalesce(min(position), ?) FROM "{row_type.TABLE}" WHERE {keyed}'
            [(start,)] = database.query(query, [end, start, end])


def scan_newest(database: Database, row_type: type[R], lookups: Sequence[bytes]) -> list[R]:
    marks = ", ".join("?" * len(lookups))
    query = f'SELECT max(position) FROM "{row_type.TABLE}" WHERE lookup IN ({marks}) GROUP BY lookup'
    return _rows_at(database, row_type, database.query(query, lookups))


def scan_versions(database: Database, row_type: type[R], lookup: bytes, versions: range) -> list[R]:
    query = f'SELECT position FROM "{row_type.TABLE}" WHERE lookup = ? AND version >= ? AND version < ?'
    return _rows_at(database, row_type, database.query(query, [lookup, versions.start, versions.stop]))


def with_values(database: Database, rows: Sequence[R], most_bytes: int = 2**63) -> list[R]:
    """Return these rows whole and in order: as many as fit, and at least one. Dropped rows are left out."""
    table = rows[0].TABLE
    with database.cursor() as cursor:
        fitting = next(in_batches(cursor, table, [row.position for row in rows], most_bytes))
    whole = {row.position: row for row in database.rows(type(rows[0]), f"WHERE {fitting}")}
    return [whole[row.position] for row in rows if row.position in whole]


def with_sizes(database: Database, rows: Sequence[R]) -> list[R]:
    """Return these rows with an `UnreadValue` for each value, so that any number of them fits in memory."""
    table, column, which = rows[0].TABLE, rows[0].LARGE, position_filter([row.position for row in rows])
    parts = " UNION ALL ".join(f'SELECT position, "{column}" FROM "{each}"' for each in (table, pieces_table(table)))
    query = f'SELECT position, sum(octet_length("{column}")) FROM ({parts}) WHERE {which} GROUP BY 1'
    sizes = dict(database.query(query))
    return [
        msgspec.structs.replace(row, **{column: None if (size := sizes[row.position]) is None else UnreadValue(size)})
        for row in rows
        if row.position in sizes
    ]


def _rows_at(database: Database, row_type: type[R], found: Sequence[tuple[Any, ...]]) -> list[R]:
    """Read the rows at these positions. Finding positions first spares reading other rows' columns."""
    if not found:
        return []
    query = _select(row_type, position_filter([position for (position,) in found])) + " ORDER BY position"
    return [row_from(row_type, values) for values in database.query(query)]


def _select(row_type: type[Row], condition: str) -> str:
    columns = (
        f"""if(octet_length("{column}") >= {PIECE_BYTES}, ''::BLOB, "{column}")"""
        if column == row_type.LARGE
        else f'"{column}"'
        for column in row_type.__struct_fields__
    )
    return f'SELECT {", ".join(columns)} FROM "{row_type.TABLE}" WHERE {condition}'
