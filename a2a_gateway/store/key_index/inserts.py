"""Inserts into the key index take many rows each, since after each its thread must wait for the interpreter's lock."""

import sqlite3
from collections.abc import Sequence
from itertools import chain

_ROWS_IN_A_STATEMENT = 400


def insert_pairs(
    connection: sqlite3.Connection, table: str, pairs: Sequence[tuple[int, bytes]], on_conflict: str = ""
) -> None:
    for start in range(0, len(pairs), _ROWS_IN_A_STATEMENT):
        rows = pairs[start : start + _ROWS_IN_A_STATEMENT]
        marks = ", ".join(["(?, ?)"] * len(rows))
        connection.execute(f"INSERT INTO {table} VALUES {marks} {on_conflict}", list(chain.from_iterable(rows)))
