"""Locks and token revocations."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Self

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import no_longer_valid
from a2a_gateway.store.retention import superseded
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row
from a2a_gateway.store.transaction import Transaction


class LockRow(Row, kw_only=True):
    """A lock that an admin has put on a caller, a group, an agent, a tool server, a key or a token."""

    TABLE = "locks"
    KEY = ("target",)
    SHARED = True
    EXPIRED = "{superseded}"

    target: str
    """What is locked, as KIND:NAME."""
    alias: str
    """KIND:UID if the target has a uid, and otherwise the target again."""
    reason: str
    locked_by: str
    locked_at: float
    until: float | None
    """A lock is removed by a row in which this is 0."""

    def holds(self, now: float) -> bool:
        return self.until is None or now < self.until


class RevokedRow(Row, kw_only=True):
    """A revoked token or grant."""

    TABLE = "revocations"
    KEY = ("id",)
    SHARED = True
    EXPIRED = "until < {now} - {longest_token_use}"

    id: str
    until: float
    """When every token and stream derived from it has ended. Push configs and refresh tokens may last longer."""


class DenyList:
    """The deny list contains the active locks and revocations. They are durable, and in memory for every call."""

    def __init__(self, store: Store, locks: Iterable[LockRow], revoked: Iterable[RevokedRow]) -> None:
        self._store = store
        self._revoked = {row.id: row.until for row in revoked}
        self._set_locks(locks)
        self.changing = asyncio.Lock()
        """Held while changing locks or the revision, so that two changes cannot together lock out the last admin."""

    @classmethod
    async def load(cls, store: Store) -> Self:
        locks = await store.select(LockRow, f"WHERE NOT ({superseded(LockRow)}) ORDER BY position")
        return cls(store, locks, await store.select(RevokedRow, "WHERE until > ? ORDER BY until", [clock.now()]))

    @property
    def locks(self) -> list[LockRow]:
        return [row for row in self._locks if row.holds(clock.now())]

    @property
    def locked_names(self) -> set[str]:
        return {name for row in self.locks for name in (row.target, row.alias)}

    def require_unlocked(self, names: Iterable[str], what: str) -> None:
        """Raise Refusal if any of the names is locked. The lock's reason is for admins, and is not disclosed."""
        for name in names if self._by_name else ():
            for row in self._by_name.get(name, ()):
                if row.holds(clock.now()):
                    raise Refusal(Reason.LOCKED, f"An admin has locked {what}.", cause=f"the lock on {row.target}")

    def require_active(self, principal: Principal) -> None:
        """Raise Refusal if the principal's token is revoked, it is locked, or its card does not verify."""
        if not self._revoked.keys().isdisjoint(principal.identity.lineage):
            raise _revoked()
        self.require_unlocked(principal.lock_names, "this caller")
        if principal.card_problem:
            message = "The Agent Card of this client, or of an actor, does not verify. An admin can see why."
            raise Refusal(Reason.CLIENT_CARD_NOT_VERIFIED, message, cause=principal.card_problem)

    async def was_ever_revoked(self, lineage: Collection[str]) -> bool:
        """Look the ids up in the store. Memory forgets a revocation before a refresh token or a push config ends."""
        return any(await self._store.latest_of_each(RevokedRow, [(token_id,) for token_id in lineage]))

    async def require_never_revoked(self, lineage: Collection[str]) -> None:
        if await self.was_ever_revoked(lineage):
            raise _revoked()

    def revoke(self, token_id: str, until: float, changes: Transaction) -> None:
        """Revoke a token or a grant. That takes effect at once, and is durable when `changes` is committed."""
        self._revoked[token_id] = until
        changes.add(RevokedRow(id=token_id, until=until))

    async def set_lock(self, row: LockRow, record: Row) -> None:
        """Store a lock or its removal, with its audit record, and apply it. The caller must hold `changing`."""

        async def write() -> None:
            await self._store.append(row, record, admitted=True)
            self._set_locks([*(other for other in self.locks if other.target != row.target), row])

        await asyncio.shield(write())  # Memory must follow the row, even if the admin leaves.

    async def drop_expired(self) -> None:
        now = clock.now()
        self._revoked = {token_id: until for token_id, until in self._revoked.items() if until > now}

    def _set_locks(self, locks: Iterable[LockRow]) -> None:
        self._locks = list(locks)
        self._by_name: dict[str, list[LockRow]] = {}
        for row in self.locks:
            for name in {row.target, row.alias}:
                self._by_name.setdefault(name, []).append(row)


def lifted(row: LockRow) -> LockRow:
    """Return the row that removes a lock."""
    return msgspec.structs.replace(row, until=0.0)


def _revoked() -> Refusal:
    return no_longer_valid("revoked")
