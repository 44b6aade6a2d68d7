"""Byte budgets limit the large messages that the process keeps in memory, in total and for each party."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from contextvars import ContextVar

from a2a_gateway.config.limits import KIB, Limits
from a2a_gateway.errors import Reason, Refusal

SMALL_BYTES = 64 * KIB
"""A message up to this size is not counted, so it is never refused because of other messages."""
CURRENT_CALLER = ContextVar("calling_for", default="")
"""The caller for whom the current task reads responses."""

_Parties = tuple[str, ...]


class ByteBudget:
    """A byte budget limits the bytes of large messages in memory, and gives each party a share of the limit.

    A request has one party, its caller. A response has two, its upstream and its caller. Each of those may use two
    shares in all, so that neither can exhaust what the other needs for a third party.
    """

    def __init__(self, what: str, reason_over_share: Reason, retry_after: int | None) -> None:
        self._what, self._reason_over_share, self._retry_after = what, reason_over_share, retry_after
        self._total, self._held = 0, Counter[Hashable]()
        self._by_task: dict[asyncio.Task[object], list[ByteReservation]] = {}
        self.set_from(Limits())

    def set_from(self, limits: Limits) -> None:
        """Take the sizes from the limits. There is always room for one message of the largest size."""
        self._max_bytes = max(limits.held_bytes, limits.message_bytes)
        self._share = max(limits.held_bytes_each, limits.message_bytes)

    def change(self, parties: _Parties, more_bytes: int) -> None:
        shares: dict[Hashable, int] = {parties: self._share, **dict.fromkeys(parties, 2 * self._share)}
        if any(self._held[holder] + more_bytes > share for holder, share in shares.items()):
            raise self._over(self._reason_over_share, "of this caller or upstream ", "held_bytes_each", self._share)
        if self._total + more_bytes > self._max_bytes:
            raise self._over(Reason.OVERLOADED, "", "held_bytes", self._max_bytes)
        self._total += more_bytes
        for holder in shares:
            self._held[holder] += more_bytes
            if not self._held[holder]:
                del self._held[holder]

    def claim_for_this_task(self, *parties: str) -> "ByteReservation":
        """Return a reservation that lasts as long as the current task, as does the value parsed from the body."""
        reservation = ByteReservation(self, *parties)
        if task := asyncio.current_task():
            if task not in self._by_task:
                task.add_done_callback(self._release_for)
            self._by_task.setdefault(task, []).append(reservation)
        return reservation

    def held_by(self, task: asyncio.Task[object]) -> int:
        return sum(reservation.size for reservation in self._by_task.get(task, ()))

    def release_for_this_task(self) -> None:
        if task := asyncio.current_task():
            self._release_for(task)

    def _release_for(self, task: asyncio.Task[object]) -> None:
        for reservation in self._by_task.pop(task, ()):
            reservation.release()

    def _over(self, reason: Reason, whose: str, limit_name: str, limit: int) -> Refusal:
        message = f"The large {self._what} {whose}that are under way are over the limit {limit_name} ({limit})."
        message += "" if self._retry_after else " The call may have taken effect."
        cause, metadata = f"over {limit_name}", {"limit": limit_name}
        return Refusal(reason, message, cause=cause, metadata=metadata, retry_after=self._retry_after)


class ByteReservation:
    """A byte reservation is the part of a budget that one message uses."""

    def __init__(self, budget: ByteBudget, *parties: str) -> None:
        self._budget, self._parties, self.size = budget, parties, 0

    def resize(self, size: int) -> None:
        """Change the reserved size. Raises Refusal if the budget has no room."""
        self._budget.change(self._parties, size - self.size)
        self.size = size

    def release(self) -> None:
        self.resize(0)


# The budgets are global, as memory is. They are separate so that uploads cannot crowd out their responses.
REQUESTS = ByteBudget("requests", Reason.RATE_LIMITED, retry_after=1)
REPLIES = ByteBudget("replies", Reason.OVERLOADED, retry_after=None)
