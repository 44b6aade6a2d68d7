"""What each call consults besides policy. One async interface, so that replicas could share it."""

import time
from collections import Counter
from collections.abc import Collection
from typing import Literal

import msgspec

from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, lookup_of
from a2a_gateway.store.transaction import Transaction

# What an agent calls a task or a context.
Identifier = tuple[Literal["task", "context"], str]


class OwnerRow(Row, kw_only=True):
    TABLE = "owners"
    KEY = ("agent_uid", "kind", "id")

    project_id: str
    agent_uid: str
    kind: str
    id: str
    """As the agent knows it."""
    caller_id: str
    """As its owner knows it. The two differ for a context id that the owner made up."""
    owner_uid: str
    claimed_at: float


class UsedIdRow(Row, kw_only=True):
    """The `jti` of something that works once. Only its lookup is kept."""

    TABLE = "used_ids"
    SHARED = True

    expires_at: float


class SharedState:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._buckets: dict[str, tuple[float, float]] = {}
        self._slots: Counter[str] = Counter()

    async def spend(self, bucket: str, rate: float, burst: float) -> float:
        """Take one call from a token bucket. Returns 0, or the seconds until there is one to take."""
        now = time.monotonic()
        level, filled_at = self._buckets.get(bucket, (burst, now))
        level = min(burst, level + (now - filled_at) * rate)
        if level < 1:
            return (1 - level) / rate
        self._buckets[bucket] = (level - 1, now)
        return 0

    async def take_slot(self, pool: str, most: int) -> bool:
        if self._slots[pool] >= most:
            return False
        self._slots[pool] += 1
        return True

    async def free_slot(self, pool: str) -> None:
        self._slots[pool] -= 1
        if not self._slots[pool]:
            del self._slots[pool]

    async def use_once(self, changes: Transaction, uid: str, jti: str, expires_at: float) -> bool:
        """Whether this is the first use. It is used up once `changes` is committed."""
        lookup = lookup_of(UsedIdRow, uid, jti)
        await changes.lock([lookup])
        earlier = await self._store.latest(UsedIdRow, uid, jti)
        if earlier and earlier.expires_at > time.time():
            return False
        changes.add(UsedIdRow(lookup=lookup, expires_at=expires_at))
        return True

    async def owners(
        self, agent_uid: str, identifiers: Collection[Identifier], *, hold_in: Transaction | None = None
    ) -> dict[Identifier, OwnerRow]:
        """The rows of those that have an owner. With `hold_in`, nobody else can claim them until it commits."""
        if hold_in:
            await hold_in.lock(lookup_of(OwnerRow, agent_uid, *identifier) for identifier in identifiers)
        rows = await self._store.latest_of_each(OwnerRow, [(agent_uid, *identifier) for identifier in identifiers])
        oldest = time.time() - self._store.settings.ownership_seconds
        return {
            identifier: row
            for identifier, row in zip(identifiers, rows, strict=True)
            if row and row.claimed_at > oldest
        }

    def renew_if_ageing(self, row: OwnerRow, changes: Transaction) -> None:
        """Use keeps ownership alive, at the cost of one row in half its life."""
        if time.time() - row.claimed_at > self._store.settings.ownership_seconds / 2:
            changes.add(msgspec.structs.replace(row, claimed_at=time.time()))
