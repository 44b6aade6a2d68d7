"""How many bytes of large messages the process holds at once, and how many of them for one party."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from contextvars import ContextVar

from a2a_gateway.config.limits import KIB, Limits
from a2a_gateway.errors import Reason, Refusal

SMALL_BYTES = 64 * KIB
"""A message up to this size is not counted, and so never refused for what others hold."""
CURRENT_CALLER = ContextVar("calling_for", default="")
"""The caller whose replies this task reads."""

_Parties = tuple[str, ...]


class ByteBudget:
    """A request has one party and a reply two, its upstream and its caller.

    Either of those may hold two shares in all, so that neither can use up what the other needs with a third.
    """

    def __init__(self, what: str, reason_over_share: Reason, retry_after: int | None) -> None:
        self._what, self._reason_over_share, self._retry_after = what, reason_over_share, retry_after
        self._total, self._held = 0, Counter[Hashable]()
        self._of_tasks: dict[asyncio.Task[object], list[ByteReservation]] = {}
        self.set_from(Limits())

    def set_from(self, limits: Limits) -> None:
        """There is always room for one message of the largest size."""
        self._most = max(limits.held_bytes, limits.message_bytes)
        self._share = max(limits.held_bytes_each, limits.message_bytes)

    def change(self, parties: _Parties, more_bytes: int) -> None:
        shares: dict[Hashable, int] = {parties: self._share, **dict.fromkeys(parties, 2 * self._share)}
        if any(self._held[holder] + more_bytes > share for holder, share in shares.items()):
            raise self._over(self._reason_over_share, "of this caller or upstream ", "held_bytes_each", self._share)
        if self._total + more_bytes > self._most:
            raise self._over(Reason.OVERLOADED, "", "held_bytes", self._most)
        self._total += more_bytes
        for holder in shares:
            self._held[holder] += more_bytes
            if not self._held[holder]:
                del self._held[holder]

    def claim_for_this_task(self, *parties: str) -> "ByteReservation":
        """What is parsed from a body lives as long as its call."""
        claim = ByteReservation(self, *parties)
        if task := asyncio.current_task():
            if task not in self._of_tasks:
                task.add_done_callback(self._release_for)
            self._of_tasks.setdefault(task, []).append(claim)
        return claim

    def held_by(self, task: asyncio.Task[object]) -> int:
        return sum(claim.size for claim in self._of_tasks.get(task, ()))

    def release_for_this_task(self) -> None:
        if task := asyncio.current_task():
            self._release_for(task)

    def _release_for(self, task: asyncio.Task[object]) -> None:
        for claim in self._of_tasks.pop(task, ()):
            claim.release()

    def _over(self, reason: Reason, whose: str, limit_name: str, limit: int) -> Refusal:
        message = f"The large {self._what} {whose}that are under way are over the limit {limit_name} ({limit})."
        message += "" if self._retry_after else " The call may have taken effect."
        cause, metadata = f"over {limit_name}", {"limit": limit_name}
        return Refusal(reason, message, cause=cause, metadata=metadata, retry_after=self._retry_after)


class ByteReservation:
    """One message's part of a budget."""

    def __init__(self, budget: ByteBudget, *parties: str) -> None:
        self._budget, self._parties, self.size = budget, parties, 0

    def resize(self, size: int) -> None:
        """Raises Refusal if there is no room."""
        self._budget.change(self._parties, size - self.size)
        self.size = size

    def release(self) -> None:
        self.resize(0)


# Memory is the process's, so these are too. They are apart so that uploads cannot crowd out the answers to them.
REQUESTS = ByteBudget("requests", Reason.RATE_LIMITED, retry_after=1)
REPLIES = ByteBudget("replies", Reason.OVERLOADED, retry_after=None)
