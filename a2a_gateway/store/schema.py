"""What the store is told about its contents."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from a2a_gateway.errors import StoreDamaged
from a2a_gateway.store.tables import Row, TableLayout, layout_of


@dataclass(frozen=True)
class CarryOverRule:
    """Which rows of one table a restore adds again."""

    choose: Callable[[Sequence[Any], Mapping[bytes | None, Any]], Iterable[Row]]
    """Given the newest known row of each key, and the restored store's by lookup, it gives the rows to add."""
    has_expired: Callable[[Mapping[str, Any]], bool] = lambda _: False
    """Whether a row, and so each older one of its key, can be skipped without being kept in memory."""


@dataclass(frozen=True)
class SchemaMigration:
    """One step to the next format. Each table that changes is rebuilt whole, and must keep its number of rows."""

    layout: TableLayout
    """The tables that are new or changed, as they are after this step."""
    selects: Mapping[str, str] = field(default_factory=dict)
    """For each changed table, a SELECT over the old one that gives the new one's columns."""


@dataclass(frozen=True)
class StoreSchema:
    format: int
    """The version of everything under data/: the journal's frames and every table's columns."""
    tables: tuple[type[Row], ...]
    audit_row: Callable[[str, dict[str, Any], str], Row]
    """Makes the row that records what the store did by itself, from an action, its details and the epoch."""
    migrations: Mapping[int, SchemaMigration] = field(default_factory=dict)
    """By the format that each starts from."""
    carried_over: Mapping[type[Row], CarryOverRule] = field(default_factory=dict)
    """The tables that a restore must not take back."""

    @property
    def layout(self) -> TableLayout:
        return layout_of(self.tables)

    def refuse_newer(self, found: int) -> None:
        if found > self.format:
            raise StoreDamaged(
                f"the store has format {found}, and this version of a2a-gateway reads up to {self.format}. "
                "It was left as it is. Run the newer version that wrote it."
            )
