"""A package declares a table by subclassing `Row`."""

import hashlib
import typing
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, ClassVar

import msgspec

_SQL_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", bytes: "BLOB"}

# Each table's columns and their SQL types.
TableLayout = dict[str, dict[str, str]]


class Row(msgspec.Struct, kw_only=True, gc=False):
    """A row type declares a table. Rows are only appended: the newest with a given KEY is the current one."""

    TABLE: ClassVar[str]
    KEY: ClassVar[tuple[str, ...]] = ()
    """The columns by which the key index finds a row."""
    SHARED: ClassVar[bool] = False
    """Whether the table belongs to no project. Every other table has a `project_id`."""
    LARGE: ClassVar[str] = ""
    """The one `bytes` column that may exceed a few KB, if there is one. No other may."""
    VERSIONED: ClassVar[bool] = False
    """Whether a key's rows are numbered from 1 in a column `version`, and are all kept."""
    EXPIRED: ClassVar[str] = ""
    """The SQL condition for the rows that retention drops; empty to keep all. `expiry_conditions` fills its fields."""
    TABLE_AND_KEY: ClassVar[Any]
    """Reads the table's name and the KEY's values from a row, in one native call."""

    position: int = -1
    """The row's number in its table, from 0 and without gaps. The store sets it."""
    lookup: bytes | None = None
    """KEY as one value of a fixed size, by which the key index finds the row."""

    def __init_subclass__(cls) -> None:
        cls.TABLE_AND_KEY = attrgetter("TABLE", *cls.KEY)


def lookup_of(row_type: type[Row], *key: str) -> bytes:
    """Return the 16-byte hash that stands for this table and key."""
    return hashlib.sha256(msgspec.json.encode([row_type.TABLE, *key])).digest()[:16]


def lookup_for(row: Row) -> bytes:
    """Return what `lookup_of` gives for the row's own key."""
    return hashlib.sha256(msgspec.json.encode(row.TABLE_AND_KEY(row))).digest()[:16]


def number_rows(rows: Iterable[Row], positions: dict[str, int]) -> dict[str, int]:
    """Give each row its position, going on from `positions`, and return the positions after them."""
    positions = dict(positions)
    for row in rows:
        row.position = position = positions.get(table := row.TABLE, 0)
        positions[table] = position + 1
    return positions


def pieces_table(table: str) -> str:
    return f"{table}_pieces"


def layout_of(row_types: Iterable[type[Row]]) -> TableLayout:
    layout = {}
    for row_type in row_types:
        columns = {field.name: _sql_type(field.type) for field in msgspec.structs.fields(row_type)}
        if not row_type.SHARED and "project_id" not in columns:
            raise TypeError(f"table {row_type.TABLE} needs a project_id, or to be declared shared")
        layout[row_type.TABLE] = columns
        if row_type.LARGE:
            scope = {} if row_type.SHARED else {"project_id": "VARCHAR"}
            piece = {"position": "BIGINT", "offset": "BIGINT", row_type.LARGE: "BLOB"}
            layout[pieces_table(row_type.TABLE)] = scope | piece
    return layout


def _sql_type(annotation: Any) -> str:
    return _SQL_TYPES[(typing.get_args(annotation) or [annotation])[0]]


class StoreEpochRow(Row, kw_only=True):
    """An epoch is an unbroken history. A store begins with one, and a restore that loses data begins another."""

    TABLE = "epochs"
    SHARED = True

    id: str
    number: int
    began_at: float
    fence_floor: int
    """Fencing tokens of this epoch are above this, and so above those of every earlier one."""
    first_positions: bytes
    """JSON: each table's next position when the epoch began."""
    layout: bytes
    """The tables as JSON, so that a journal which starts with this row can be replayed with nothing else."""

    def first_position(self, table: str) -> int:
        return msgspec.json.decode(self.first_positions, type=dict[str, int]).get(table, 0)
