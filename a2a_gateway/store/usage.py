"""Usage is the number of bytes of live values that each caller has in the store.

The totals are rows in the same frame as the writes that change them, so they stay exact after a crash or a restore.
Rows that go straight to `Store.append` are not counted until the next recount.
"""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.store.tables import Row, pieces_table

# What a value counts for beyond its own bytes and its key's, so that a quota bounds their number too.
VALUE_OVERHEAD_BYTES = 64

Deltas = Mapping[tuple[str, str], int]
"""Changes in bytes, by owner's uid and table."""


class MeteredRow(Row, kw_only=True):
    """A row whose LARGE value counts against its owner's quota while it is live."""

    OWNER: ClassVar[str]
    """The SQL expression that gives the same as `metered_to`."""
    LIVE: ClassVar[str]
    """The SQL condition for a row that counts. `{now}` stands for the time, and `{condition}` for the query's own."""

    @abstractmethod
    def metered_to(self) -> str:
        """Return the owner's uid, or an empty string for a kind of row that never counts."""

    def metered_bytes(self) -> int:
        if (value := getattr(self, self.LARGE)) is None:
            return 0
        return VALUE_OVERHEAD_BYTES + len(value) + len("".join(self.TABLE_AND_KEY(self)[1:]).encode())

    @classmethod
    def live_query(cls, now: float) -> str:
        """Return the SQL that counts the live values."""
        live = cls.LIVE.format(now=now, condition="true")
        return f'SELECT count(*) FROM "{cls.TABLE}" WHERE "{cls.LARGE}" IS NOT NULL AND ({live})'

    @classmethod
    def usage_query(cls, now: float, condition: str = "true") -> str:
        """Return the SQL that gives each owner's uid and bytes. It must agree with the two methods above.

        `condition` must take all of a key's rows or none, and its parameters must be numbered.
        """
        key = " + ".join(f'strlen("{column}")' for column in cls.KEY)
        return f"""
            WITH pieces AS (
                SELECT position AS of_row, sum(octet_length("{cls.LARGE}")) AS rest
                FROM {pieces_table(cls.TABLE)} WHERE position IN (SELECT position FROM "{cls.TABLE}" WHERE {condition})
                GROUP BY position
            )
            SELECT {cls.OWNER} AS metered_to,
                   sum({VALUE_OVERHEAD_BYTES} + octet_length("{cls.LARGE}") + coalesce(rest, 0) + {key})
            FROM "{cls.TABLE}" LEFT JOIN pieces ON position = of_row
            WHERE "{cls.LARGE}" IS NOT NULL AND ({cls.LIVE.format(now=now, condition=condition)}) AND ({condition})
            GROUP BY 1 HAVING metered_to <> ''"""


class UsageRow(Row, kw_only=True):
    """A usage row is one owner's total in one table. The newest counts. It is never looked up, so it has no KEY."""

    TABLE = "usage"
    SHARED = True
    EXPIRED = "position NOT IN (SELECT max(position) FROM usage GROUP BY uid, kind)"

    uid: str
    kind: str
    """The table's name."""
    bytes: int


class AccountRow(Row, kw_only=True):
    """An account row says whose quota an owner's bytes count against. The newest row for a uid counts."""

    TABLE = "accounts"
    SHARED = True
    EXPIRED = "position NOT IN (SELECT max(position) FROM accounts GROUP BY uid)"

    uid: str
    subject_uid: str
    """The same as `uid`, unless the owner is an agent that acts for this client or user."""
    name: str
    """The subject's name at its last write. It is empty if the subject has not written since format 4."""
    inherited_bytes: int
    """What the owner had when the store was upgraded to count it."""


class QuotaHolder(msgspec.Struct, frozen=True):
    """A quota holder is the caller that makes a write, with its quota."""

    uid: str
    subject_uid: str
    name: str
    quota: int
    """The quota in bytes, or 0 for no limit."""


class UsageChange(msgspec.Struct, frozen=True):
    """A usage change is what one commit adds to the totals, or takes from them."""

    deltas: Deltas
    payer: QuotaHolder | None = None
    growth: int = 0
    """What the change adds to the payer's bytes, if it adds any."""


class StorageTotals:
    """The storage totals are each owner's stored bytes, in memory. Once loaded, only the writer changes them."""

    def __init__(self) -> None:
        self.is_loaded = False
        self.accounts: dict[str, AccountRow] = {}
        self.by_kind = Counter[str]()
        self.by_subject = Counter[str]()
        self.inherited = Counter[str]()
        """The sum of `AccountRow.inherited_bytes`, by subject."""
        self._bytes: dict[str, dict[str, int]] = {}
        """The bytes by owner and table."""
        self._pending: dict[str, int] = {}
        """By subject, the growth that is on its way to the journal."""

    def of_owners(self) -> Iterator[tuple[str, Mapping[str, int]]]:
        return iter(self._bytes.items())

    def subject_of(self, uid: str) -> str:
        return account.subject_uid if (account := self.accounts.get(uid)) else uid

    def charge(self, deltas: Deltas, payer: QuotaHolder) -> UsageChange:
        """Return the change, or raise Refusal if it grows past the quota. Freed bytes count once that is durable."""
        growth = 0
        for (uid, _), delta in deltas.items():
            if uid == payer.uid or self.subject_of(uid) == payer.subject_uid:
                growth += delta
        if growth <= 0:
            return UsageChange(deltas, payer)
        used = self.by_subject.get(payer.subject_uid, 0) + self._pending.get(payer.subject_uid, 0)
        if self.subject_of(payer.uid) != payer.subject_uid:  # This write is what will link the two.
            used += self.by_subject[payer.uid]
        if 0 < payer.quota < used + growth:
            raise Refusal(
                Reason.QUOTA_EXCEEDED,
                f"The storage quota of {payer.name} is {payer.quota} bytes. It uses {used}, and this write needs "
                f"{growth} more. Delete or shrink what it has stored, or ask an admin to raise its quota.",
                cause="over the storage quota",
                metadata={"limit": "quota", "quota": str(payer.quota), "used": str(used), "needed": str(growth)},
            )
        return UsageChange(deltas, payer, growth)

    def hold(self, charge: UsageChange) -> None:
        """Count a change's growth from when it is queued until `release`."""
        if charge.payer:
            adjust(self._pending, charge.payer.subject_uid, charge.growth)

    def release(self, charge: UsageChange) -> None:
        if charge.payer:
            adjust(self._pending, charge.payer.subject_uid, -charge.growth)

    def rows_for(self, charges: Iterable[UsageChange]) -> list[Row]:
        """Return the rows that one frame needs: one for each total that it changes, however many writes it has."""
        sums, payers = defaultdict[tuple[str, str], int](int), dict[str, QuotaHolder]()
        for charge in charges:
            for owner_and_kind, delta in charge.deltas.items():
                sums[owner_and_kind] += delta
            if payer := charge.payer:
                payers[payer.uid] = payer
        totals = [
            UsageRow(uid=uid, kind=kind, bytes=max(0, self._bytes.get(uid, {}).get(kind, 0) + delta))
            for (uid, kind), delta in sums.items()
            if delta
        ]
        return [*filter(None, map(self._changed_account, payers.values())), *totals]

    def load(self, accounts: Iterable[AccountRow], totals: Iterable[UsageRow]) -> None:
        """Take in the stored rows. What other replicas have appended since the start is here already, and newer."""
        self.apply([row for row in accounts if row.uid not in self.accounts])
        self.apply([row for row in totals if row.kind not in self._bytes.get(row.uid, ())])
        self.is_loaded = True

    def apply(self, rows: Iterable[Row]) -> None:
        """Update the totals from rows that are durable."""
        for row in rows:
            if isinstance(row, UsageRow):
                kinds = self._bytes.setdefault(row.uid, {})
                delta, kinds[row.kind] = row.bytes - kinds.get(row.kind, 0), row.bytes
                adjust(self.by_kind, row.kind, delta)
                adjust(self.by_subject, self.subject_of(row.uid), delta)
            elif isinstance(row, AccountRow):
                self._move(row.uid, -1)
                self.accounts[row.uid] = row
                self._move(row.uid, 1)

    def _move(self, uid: str, sign: int) -> None:
        subject, account = self.subject_of(uid), self.accounts.get(uid)
        adjust(self.by_subject, subject, sign * sum(self._bytes.get(uid, {}).values()))
        adjust(self.inherited, subject, sign * (account.inherited_bytes if account else 0))

    def _changed_account(self, payer: QuotaHolder) -> AccountRow | None:
        known = self.accounts.get(payer.uid)
        if known and (known.subject_uid, known.name) == (payer.subject_uid, payer.name):
            return None
        inherited = known.inherited_bytes if known else 0
        return AccountRow(uid=payer.uid, subject_uid=payer.subject_uid, name=payer.name, inherited_bytes=inherited)


def adjust(counts: dict[str, int], name: str, delta: int) -> None:
    """Add `delta` to a count, and remove the count if it is then zero."""
    if count := counts.get(name, 0) + delta:
        counts[name] = count
    else:
        counts.pop(name, None)
