"""The counters behind the limits on rates and on concurrency."""

import time
from collections import Counter


class RateLimiter:
    """Named token buckets, and named pools of concurrency slots. It is async, so that replicas can share it."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float, float]] = {}
        """Each bucket's level, when it had that level, and when it will be full."""
        self._slots: Counter[str] = Counter()

    async def spend(self, bucket: str, rate: float, burst: float) -> float:
        """Take one token from the bucket and return 0, or return the seconds until there is one to take."""
        now = time.monotonic()
        level, filled_at, _ = self._buckets.get(bucket, (burst, now, now))
        level = min(burst, level + (now - filled_at) * rate)
        if level < 1:
            return (1 - level) / rate
        self._buckets[bucket] = (level - 1, now, now + (burst - level + 1) / rate)
        return 0

    async def take_slot(self, pool: str, limit: int) -> bool:
        if self._slots[pool] >= limit:
            return False
        self._slots[pool] += 1
        return True

    def slots_taken(self, pool: str) -> int:
        return self._slots[pool]

    async def free_slot(self, pool: str) -> None:
        self._slots[pool] -= 1
        if not self._slots[pool]:
            del self._slots[pool]

    async def drop_expired(self) -> None:
        now = time.monotonic()
        self._buckets = {name: bucket for name, bucket in self._buckets.items() if bucket[2] > now}
