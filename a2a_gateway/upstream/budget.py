"""How many bytes of large messages the process holds at once, and how many of them for one sender."""

import asyncio
from collections import Counter

from a2a_gateway.config.limits import KIB, Limits
from a2a_gateway.errors import Reason, Refusal

SMALL_BYTES = 64 * KIB
"""A message up to this size is not counted, and so never refused for what others hold."""


class Budget:
    def __init__(self, what: str, reason_over_share: Reason) -> None:
        self._what, self._reason_over_share = what, reason_over_share
        self._total, self._by_sender = 0, Counter[str]()
        self.set_from(Limits())

    def set_from(self, limits: Limits) -> None:
        """There is always room for one message of the largest size."""
        self._most = max(limits.held_bytes, limits.message_bytes)
        self._share = max(limits.held_bytes_each, limits.message_bytes)

    def change(self, sender: str, more_bytes: int) -> None:
        held = self._by_sender[sender] + more_bytes
        if held > self._share:
            raise self._over(self._reason_over_share, "from this sender ", "held_bytes_each", self._share)
        if self._total + more_bytes > self._most:
            raise self._over(Reason.OVERLOADED, "", "held_bytes", self._most)
        self._total += more_bytes
        self._by_sender[sender] = held
        if not held:
            del self._by_sender[sender]

    def _over(self, reason: Reason, whose: str, limit_name: str, limit: int) -> Refusal:
        message = f"The large {self._what} {whose}that are under way are over the limit {limit_name} ({limit})."
        return Refusal(reason, message, cause=f"over {limit_name}", metadata={"limit": limit_name}, retry_after=1)


class Claim:
    """One message's part of a budget."""

    def __init__(self, budget: Budget, sender: str) -> None:
        self._budget, self._sender, self._bytes = budget, sender, 0

    def resize(self, size: int) -> None:
        """Raises Refusal if there is no room."""
        self._budget.change(self._sender, size - self._bytes)
        self._bytes = size

    def release(self) -> None:
        self.resize(0)

    def until_the_task_ends(self) -> "Claim":
        """What is parsed from a body lives as long as its call."""
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: self.release())
        return self


# Memory is the process's, so these are too. They are apart so that uploads cannot crowd out the answers to them.
REQUESTS = Budget("requests", Reason.RATE_LIMITED)
REPLIES = Budget("replies", Reason.OVERLOADED)
