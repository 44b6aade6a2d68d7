"""These types describe a store's tables, migrations and restore rules. a2a_gateway/schema.py fills them in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from a2a_gateway.errors import StoreDamaged
from a2a_gateway.store.tables import Row, TableLayout, layout_of


class CarryOverRule(NamedTuple):
    """A carry-over rule says which rows of one table survive a restore to an earlier state."""

    choose: Callable[[Sequence[Any], Mapping[bytes | None, Any]], Iterable[Row]]
    """Returns the rows to add, given the newest known row of each key and the restored store's rows by lookup."""
    skips: Callable[[Mapping[str, Any]], bool] = lambda _: False
    """Whether a known row can never be chosen, and so need not be kept in memory."""
    subject: str = "lookup"
    """The column that a restored row must share with some known row, for `choose` to be given it."""


class SchemaMigration(NamedTuple):
    """A migration is one step to the next format. Each changed table is rebuilt, and must keep its number of rows."""

    layout: TableLayout
    """The tables that are new or changed, as they are after this step."""
    selects: Mapping[str, str] = {}
    """For each changed table, a SELECT over the old one that gives the new one's columns."""


@dataclass(frozen=True)
class StoreSchema:
    """The schema lists a store's tables, its format number and the migrations that lead to that format."""

    format: int
    """The version of everything under data/: the journal's frames and every table's columns."""
    tables: tuple[type[Row], ...]
    audit_row: Callable[[str, dict[str, Any], str], Row]
    """Makes the row that records what the store did by itself, from an action, its details and the epoch."""
    migrations: Mapping[int, SchemaMigration] = field(default_factory=dict)
    """The migrations, by the format that each starts from."""
    carried_over: Mapping[type[Row], CarryOverRule] = field(default_factory=dict)
    """The tables whose newer rows a restore must keep."""

    @property
    def layout(self) -> TableLayout:
        return layout_of(self.tables)

    def refuse_newer(self, found: int) -> None:
        if found > self.format:
            raise StoreDamaged(
                f"the store has format {found}, and this version of a2a-gateway reads up to {self.format}. "
                "It was left as it is. Run the newer version that wrote it."
            )
