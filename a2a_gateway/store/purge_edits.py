"""Purge edits are the changes that a purge makes to rows, in journal frames and in DuckDB's tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from a2a_gateway.store.database import Database
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.large_values import PIECE_BYTES
from a2a_gateway.store.tables import Row, pieces_table


class PurgeRow(Row, kw_only=True):
    """A purge row is an order to erase part of the rows of `table` with the lookup `target`, up to `last_position`."""

    TABLE = "purges"
    KEY = ("id",)

    project_id: str
    id: str
    """The decision's id, and after a / whatever tells this order from the others of that decision."""
    table: str
    column: str
    """Edits, with spaces between. `COLUMN` sets it to NULL, `COLUMN=TEXT` replaces its text, and
    `COLUMN.MEMBER=JSON` replaces a member of the JSON object that it holds. What is NULL or absent stays so."""
    target: bytes
    last_position: int
    finished_at: float | None = None

    @property
    def decision_id(self) -> str:
        return self.id.partition("/")[0]


class PurgeEdits:
    """The edits of any number of purges, which are applied to a frame or a database in one pass."""

    def __init__(self, purges: Iterable[PurgeRow]) -> None:
        self._purges: dict[str, dict[bytes, list[PurgeRow]]] = defaultdict(lambda: defaultdict(list))
        for purge in purges:
            self._purges[purge.table][purge.target].append(purge)

    def frame(self, frame: JournalFrame) -> JournalFrame:
        """Return the frame with its rows edited."""
        if not frame.may_hold(self._purges):
            return frame
        before = frame.rows()
        after = [(table, self._row(table, row)) for table, row in before]
        return frame if after == before else frame._replace(payload=msgspec.msgpack.encode(after))

    def selects(self, database: Database) -> dict[str, str]:
        """Return the SELECT to copy in place of each table that changes."""
        selects: dict[str, str] = {}
        for table, by_target in self._purges.items():
            if database.columns_of(table):
                selects |= self._selects_for(database, table, [each for some in by_target.values() for each in some])
        return selects

    def _row(self, table: str, row: dict[str, Any]) -> dict[str, Any]:
        for purge in self._purges[table].get(row["lookup"], ()) if table in self._purges else ():
            if row["position"] <= purge.last_position:
                for edit in purge.column.split():
                    column = _column_of(edit)
                    row = row | {column: _edited(row[column], edit)}
        return row

    def _selects_for(self, database: Database, table: str, purges: list[PurgeRow]) -> dict[str, str]:
        """Build one table's SELECTs. SQL sets the NULLs, so that no large value is read; Python makes other edits."""
        pieces = pieces_table(table)
        large = next(reversed(database.columns_of(pieces)), None)
        cases: dict[str, list[str]] = defaultdict(list)
        piece_cases: list[str] = []
        for column in {_column_of(edit) for purge in purges for edit in purge.column.split()}:
            edits = [(purge, edit) for purge in purges for edit in purge.column.split() if _column_of(edit) == column]
            if clearing := [purge for purge, edit in edits if edit == column]:
                covered = _covered_by(clearing)
                cases[column].append(f"WHEN {covered} THEN NULL")
                if column == large:
                    piece_cases.append(f'WHEN position IN (SELECT position FROM "{table}" WHERE {covered}) THEN NULL')
            replacing = [purge for purge, edit in edits if edit != column]
            for row in database.stored_rows(table, _covered_by(replacing)) if replacing else ():
                if (value := self._row(table, row)[column]) is None:
                    continue
                at = f"WHEN position = {row['position']}"
                query = f'SELECT "offset" FROM {pieces} WHERE position = ? ORDER BY 1'
                offsets = [each for (each,) in database.query(query, [row["position"]])] if column == large else []
                cases[column].append(f"{at} THEN {_literal(value[:PIECE_BYTES] if offsets else value)}")
                for start, end in zip(offsets, [*offsets[1:], None], strict=False):
                    piece_cases.append(f'{at} AND "offset" = {start} THEN {_literal(value[start:end])}')
        selects = {table: _select(table, cases)} if cases else {}
        return selects | ({pieces: _select(pieces, {large: piece_cases})} if large and piece_cases else {})


def _column_of(edit: str) -> str:
    return edit.partition("=")[0].partition(".")[0]


def _edited(value: Any, edit: str) -> str | bytes | None:
    place, is_replaced, replacement = edit.partition("=")
    if value is None or not is_replaced:
        return None
    if not (member := place.partition(".")[2]):
        return replacement
    members = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
    if member in members:
        members[member] = msgspec.Raw(replacement)
    # The value is padded to its old length, since a table must keep its number of pieces.
    return msgspec.json.encode(members).ljust(len(value))


def _covered_by(purges: Collection[PurgeRow]) -> str:
    last = {purge.target: purge.last_position for purge in sorted(purges, key=lambda purge: purge.last_position)}
    whens = " ".join(f"WHEN {_literal(target)} THEN {position}" for target, position in last.items())
    return f"position <= CASE lookup {whens} ELSE -1 END"


def _literal(value: str | bytes) -> str:
    return f"from_hex('{value.hex()}')" if isinstance(value, bytes) else f"decode({_literal(value.encode())})"


def _select(table: str, cases: dict[str, list[str]]) -> str:
    columns = (f'CASE {" ".join(whens)} ELSE "{column}" END AS "{column}"' for column, whens in cases.items())
    return f'SELECT * REPLACE ({", ".join(columns)}) FROM "{table}"'
