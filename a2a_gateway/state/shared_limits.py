"""The rate limiter of a gateway on PostgreSQL, whose replicas tell each other what their callers have used."""

import asyncio
import heapq
import time
from collections import deque
from contextlib import suppress

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import Refusal
from a2a_gateway.state.rate_limiter import RateLimiter
from a2a_gateway.store.replicas import ReplicaSet
from a2a_gateway.store.short_lived import ShortLivedState

REPORT_SECONDS = 0.25
_REPORTS_KEPT = 4  # A replica that is late to read them misses none.
_MOST_BUCKETS = 2000  # In one report. The lightest users are left out.
_KEPT_SECONDS = 60  # `drop_expired` renews a count sooner.

_Report = tuple[int, dict[str, float]]
"""A report's number, and the seconds that were charged to each bucket since the one before."""


class SharedRateLimiter(RateLimiter):
    """This rate limiter charges each bucket with what all replicas have spent, a moment later and off the calls' path.

    A caller so gets its whole rate, whether its calls go to one replica or to all of them.
    """

    def __init__(self, state: ShortLivedState, replicas: ReplicaSet) -> None:
        super().__init__()
        self._state, self._replicas = state, replicas
        self._unreported: dict[str, float] = {}
        self._reports: deque[_Report] = deque(maxlen=_REPORTS_KEPT)
        self._number = 0
        self._read_up_to: dict[str, int] = {}
        self._shared_pools: set[str] = set()

    @property
    def _others(self) -> list[str]:
        return [each for each in self._replicas.members if each != self._replicas.id]

    def spend(self, bucket: str, rate: float, burst: float) -> float:
        name = self.name_at(bucket, rate)
        if not (wait := super().spend(bucket, rate, burst)):
            self._note_charge(name, 1 / rate)
        elif others := len(self._replicas.members) - 1:
            # The others may have spent as much as this replica, and not said so yet. A retry must outwait that too.
            recent = [self._unreported, *(charges for number, charges in self._reports if number == self._number)]
            wait += others * sum(charges.get(name, 0) for charges in recent)
        return wait

    def charge(self, bucket: str, seconds: float) -> None:
        super().charge(bucket, seconds)
        self._note_charge(bucket, seconds)

    def _note_charge(self, bucket: str, seconds: float) -> None:
        if len(self._replicas.members) > 1:
            self._unreported[bucket] = self._unreported.get(bucket, 0) + seconds

    async def exchange_reports(self) -> None:
        """Publish this replica's charges, and take in the others'."""
        self._number += 1
        charges, self._unreported, others = self._unreported, {}, self._others
        with suppress(Refusal):
            if charges:
                heaviest = heapq.nlargest(_MOST_BUCKETS, charges.items(), key=lambda each: each[1])
                self._reports.append((self._number, dict(heaviest)))
                content = msgspec.msgpack.encode(list(self._reports))
                until = clock.now() + 2 * _REPORTS_KEPT * REPORT_SECONDS
                await self._state.keep(f"rates/{self._replicas.id}", content, until)
            found = await asyncio.gather(*(self._state.recall(f"rates/{other}") for other in others))
            self._read_up_to = {other: self._take_in(other, each) for other, each in zip(others, found, strict=True)}

    async def take_shared_slot(self, pool: str, limit: int) -> bool:
        """Count a shared pool over all replicas. Calls that open at the same moment on two of them may both get in."""
        counts = await asyncio.gather(*(self._state.recall(f"slots/{other}/{pool}") for other in self._others))
        if not self.take_slot(pool, limit - sum(map(int, filter(None, counts)))):
            return False
        self._shared_pools.add(pool)
        try:
            await self._publish(pool)
        except BaseException:
            self.free_slot(pool)
            raise
        return True

    async def free_shared_slot(self, pool: str) -> None:
        self.free_slot(pool)
        await self._publish(pool)

    async def drop_expired(self) -> None:
        await super().drop_expired()
        pools, self._shared_pools = self._shared_pools, set(filter(self.slots_taken, self._shared_pools))
        await asyncio.gather(*map(self._publish, pools))

    async def _publish(self, pool: str) -> None:
        if self._others:
            with suppress(Refusal):
                name, count = f"slots/{self._replicas.id}/{pool}", b"%d" % self.slots_taken(pool)
                await self._state.keep(name, count, clock.now() + _KEPT_SECONDS)

    def _take_in(self, replica: str, content: bytes | None) -> int:
        """Charge the reports that are new, and return the number of the last."""
        last, spent_at = self._read_up_to.get(replica, 0), time.monotonic() - REPORT_SECONDS
        for number, charges in msgspec.msgpack.decode(content, type=list[_Report]) if content else ():
            if number > last:
                last = number
                for bucket, seconds in charges.items():
                    self._charge_from(spent_at, bucket, seconds)
        return last
