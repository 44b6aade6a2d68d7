"""Locks and token revocations."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Self

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.run_to_end import run_to_end
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import no_longer_valid
from a2a_gateway.store.errors import unavailable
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

    def __init__(self, store: Store) -> None:
        self._store = store
        self._revoked: dict[str, float] = {}
        self._unsaved: dict[str, float] = {}
        """The revocations that hold on this replica, and are not durable yet."""
        self._locks: dict[str, LockRow] = {}
        self._by_name: dict[str, dict[str, LockRow]] = {}

    @classmethod
    async def load(cls, store: Store) -> Self:
        self, newest = cls(store), f"WHERE NOT ({superseded(LockRow)}) ORDER BY position"
        await store.mirror(LockRow, self._note_lock, newest, own_too=True)
        await store.mirror(RevokedRow, self._note_revocation, "WHERE until > ?", [clock.now()], own_too=True)
        return self

    @property
    def changing(self) -> AbstractAsyncContextManager[None]:
        """Held while changing locks or the revision, so that two changes cannot together lock out the last admin."""
        return self._changing()

    @property
    def locks(self) -> list[LockRow]:
        return [row for row in self._locks.values() if row.holds(clock.now())]

    @property
    def locked_names(self) -> set[str]:
        return {name for row in self.locks for name in (row.target, row.alias)}

    def locks_on(self, names: Iterable[str]) -> list[LockRow]:
        """Return the locks that apply under any of the names."""
        rows = {target: row for name in names for target, row in self._by_name.get(name, {}).items()}
        return [row for _, row in sorted(rows.items()) if row.holds(clock.now())]

    def require_current(self) -> None:
        """Raise Refusal if this replica has lost PostgreSQL, and so may have missed a lock or a revocation."""
        if outage := self._store.replicas.outage:
            raise unavailable(outage)

    def lock_on(self, names: Iterable[str]) -> LockRow | None:
        """Return the oldest lock that holds on any of the names."""
        return min(self.locks_on(names), key=lambda row: row.locked_at, default=None)

    def require_unlocked(self, names: Iterable[str], what: str) -> None:
        """Raise Refusal if any of the names is locked. The lock's reason is for admins, and is not disclosed."""
        for name in names if self._by_name else ():
            for row in self._by_name.get(name, {}).values():
                if row.holds(clock.now()):
                    raise Refusal(Reason.LOCKED, f"An admin has locked {what}.", cause=f"the lock on {row.target}")

    def require_active(self, principal: Principal) -> None:
        """Raise Refusal if the principal's token is revoked, it is locked, or its card does not verify."""
        if not self._revoked.keys().isdisjoint(principal.identity.lineage):
            raise _revoked()
        if not self._by_name.keys().isdisjoint(principal.lock_names):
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
        self._revoked[token_id] = self._unsaved[token_id] = max(until, self._revoked.get(token_id, 0))
        changes.add(RevokedRow(id=token_id, until=until))

    async def set_lock(self, row: LockRow, record: Row) -> None:
        """Store a lock or its removal, with its audit record, and apply it. The caller must hold `changing`."""
        # Even if the admin leaves, the next holder of `changing` must see the row.
        await run_to_end(self._store.append(row, record, admitted=True))

    async def drop_expired(self) -> None:
        """Forget the revocations that have expired, and store those whose commit failed, for the other replicas."""
        now = clock.now()
        self._revoked = {token_id: until for token_id, until in self._revoked.items() if until > now}
        self._unsaved = {token_id: until for token_id, until in self._unsaved.items() if until > now}
        if self._unsaved:
            with suppress(Refusal):
                await self._store.append(*(RevokedRow(id=each, until=end) for each, end in self._unsaved.items()))

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        async with self._store.exclusive("locks and policy"):
            await self._store.replicas.catch_up()  # The last holder's revision may still be building here.
            yield

    def _note_revocation(self, row: RevokedRow) -> None:
        self._revoked[row.id] = max(row.until, self._revoked.get(row.id, 0))
        self._unsaved.pop(row.id, None)

    def _note_lock(self, row: LockRow) -> None:
        if earlier := self._locks.pop(row.target, None):
            for name in {earlier.target, earlier.alias}:
                del self._by_name[name][row.target]
                if not self._by_name[name]:
                    del self._by_name[name]
        if row.holds(clock.now()):
            self._locks[row.target] = row
            for name in {row.target, row.alias}:
                self._by_name.setdefault(name, {})[row.target] = row


def lifted(row: LockRow) -> LockRow:
    """Return the row that removes a lock."""
    return msgspec.structs.replace(row, until=0.0)


def _revoked() -> Refusal:
    return no_longer_valid("revoked")
