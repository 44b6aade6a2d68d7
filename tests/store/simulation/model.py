"""A small schema, and the model of what a store of it has acknowledged."""

from dataclasses import dataclass, field

import msgspec

from a2a_gateway.store.purge_edits import PurgeRow
from a2a_gateway.store.schema import StoreSchema
from a2a_gateway.store.tables import Row, StoreEpochRow, lookup_of
from a2a_gateway.store.usage import AccountRow, UsageRow

KEYS = [f"key{number}" for number in range(12)]


class Item(Row, kw_only=True):
    """Like a record: every version is kept, and a value may be large, or purged."""

    TABLE = "items"
    KEY = ("key",)
    SHARED = VERSIONED = True
    LARGE = "value"

    key: str
    version: int
    value: bytes | None


class Owner(Row, kw_only=True):
    """Like a task's owner: retention drops all but a key's newest row."""

    TABLE = "owners"
    KEY = ("key",)
    SHARED = True

    key: str
    owner: int


class Event(Row, kw_only=True):
    """Like an audit record: it has no key. Each commit has one, and the store's own have the number 0."""

    TABLE = "events"
    SHARED = True

    commit: int


_STORES_OWN = (StoreEpochRow, PurgeRow, UsageRow, AccountRow)
SCHEMA = StoreSchema(1, (Item, Owner, Event, *_STORES_OWN), audit_row=lambda *_: Event(commit=0))


@dataclass
class Model:
    values: dict = field(default_factory=dict)
    """Each key's versions, oldest first."""
    owners: dict = field(default_factory=dict)
    commits: set = field(default_factory=set)
    unanswered: dict = field(default_factory=dict)
    """The commits that were cut off, or could not be taken back. A start may find each, but only whole."""
    purging: dict = field(default_factory=dict)
    """By key, the last version that an acknowledged purge covers."""
    purged: list = field(default_factory=list)
    """The values that finished purges have erased."""

    def apply(self, rows):
        for row in rows:
            match row:
                case Item():
                    versions = self.values.setdefault(row.key, [])
                    assert row.version == len(versions) + 1, f"a refused write of {row.key} is there after all"
                    versions.append(row.value)
                case Owner():
                    self.owners[row.key] = row.owner
                case Event():
                    self.commits.add(row.commit)
                case PurgeRow():
                    self.purging[row.project_id] = len(self.values[row.project_id])

    def finish_purges(self):
        for key, count in self.purging.items():
            self.purged += filter(None, self.values[key][:count])
            self.values[key][:count] = [None] * count
        self.purging.clear()

    async def settle(self, store):
        """After a start. What it has found of the unanswered commits must stay from now on."""
        for event in await store.select(Event, "ORDER BY position"):
            self.apply(self.unanswered.pop(event.commit, ()))
        self.unanswered.clear()

    async def check_by_key(self, store, keys):
        asked = [[key] for key in keys]
        for key, row in zip(keys, await store.latest_of_each(Item, asked), strict=True):
            assert (row.version if row else 0) == len(self.values.get(key, ())), f"by key, {key} has the wrong version"
            self._check_values([row] if row else [])
        found = [row and row.owner for row in await store.latest_of_each(Owner, asked)]
        assert found == [self.owners.get(key) for key in keys], "by key, an owner is wrong"

    async def check_versions(self, store, key):
        count = len(self.values.get(key, ()))
        rows = await store.key_index.versions(Item, lookup_of(Item, key), range(1, count + 2))
        assert [row.version for row in rows] == list(range(1, count + 1)), f"by key, {key} has the wrong history"
        self._check_values([row for row in rows if row.value != b""])  # Large values are left out.

    async def check_by_scan(self, store):
        items, owners, events = await store.scan(
            lambda database: [database.rows(table, "ORDER BY position") for table in (Item, Owner, Event)]
        )
        found, wanted = sorted(event.commit for event in events if event.commit), sorted(self.commits)
        assert found == wanted, f"commits lost: {sorted({*wanted} - {*found})}, extra: {sorted({*found} - {*wanted})}"
        assert sorted((row.key, row.version) for row in items) == sorted(
            (key, number + 1) for key, values in self.values.items() for number in range(len(values))
        ), "by scan, a commit is not whole"
        self._check_values(items)
        assert {row.key: row.owner for row in owners} == self.owners, "by scan, an owner is wrong"

    def _check_values(self, rows):
        for row in rows:
            value = self.values[row.key][row.version - 1]
            allowed = (value, None) if row.version <= self.purging.get(row.key, 0) else (value,)
            assert row.value in allowed, f"{row.key}, version {row.version}: {'wrong' if value else 'purged'} value"


def copies(rows):
    """The store numbers the rows that it is given, and keeps them."""
    return [msgspec.structs.replace(row) for row in rows]
