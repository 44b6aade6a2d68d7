"""Replay protection for whatever may be used once: DPoP proofs, client assertions, codes and links."""

import time

from a2a_gateway._lib import clock
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, lookup_of
from a2a_gateway.store.transaction import Transaction


class UsedIdRow(Row, kw_only=True):
    """A used `jti`. Only its lookup hash is stored."""

    TABLE = "used_ids"
    SHARED = True
    EXPIRED = "expires_at < {now} - {day}"  # An assertion is valid again if the system's clock steps back.

    expires_at: float


class ReplayCache:
    """The replay cache remembers used ids until they expire. It is async, so that replicas can share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._used: dict[bytes, float] = {}

    async def is_first_use(self, name: tuple[str, ...], until: float) -> bool:
        """Use up an id in memory, until a time by the gateway's clock. It is only for what a restart invalidates."""
        key = lookup_of(UsedIdRow, *name)
        if key in self._used or clock.now() > until:
            return False
        self._used[key] = until
        return True

    async def use_once(self, changes: Transaction, uid: str, jti: str, expires_at: float) -> bool:
        """Use up an id durably, as part of `changes`, and return whether it was unused. A peer set `expires_at`."""
        lookup = lookup_of(UsedIdRow, uid, jti)
        # It is kept in memory too, because `changes` is dropped if the request is refused and only counted.
        if not await self.is_first_use((uid, jti), expires_at + clock.ahead()):
            return False
        await changes.lock([lookup])
        earlier = await self._store.latest(UsedIdRow, uid, jti)
        if earlier and earlier.expires_at > time.time():
            return False
        changes.add(UsedIdRow(lookup=lookup, expires_at=expires_at))
        return True

    async def forget_use(self, uid: str, jti: str) -> None:
        """Undo `use_once` in memory. The id stays used if its transaction is committed all the same."""
        self._used.pop(lookup_of(UsedIdRow, uid, jti), None)

    async def drop_expired(self) -> None:
        now = clock.now()
        self._used = {key: until for key, until in self._used.items() if until >= now}
