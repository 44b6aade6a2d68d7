"""The counters behind the limits on rates and on concurrency."""

import time

_ROUNDING_SECONDS = 1e-7


class RateLimiter:
    """Named token buckets, and named pools of concurrency slots, for one process.

    A bucket is kept as the moment at which its rate will have covered all that was spent from it.
    """

    def __init__(self) -> None:
        self._paid_until: dict[str, float] = {}
        self._slots: dict[str, int] = {}

    def spend(self, bucket: str, rate: float, burst: float) -> float:
        """Take one token from the bucket and return 0, or return the seconds until there is one to take."""
        name, now = self.name_at(bucket, rate), time.monotonic()
        paid_until = max(self._paid_until.get(name, now), now)
        if (wait := paid_until - now - (burst - 1) / rate) > _ROUNDING_SECONDS:
            return wait
        self._paid_until[name] = paid_until + 1 / rate
        return 0

    @staticmethod
    def name_at(bucket: str, rate: float) -> str:
        """Return a bucket's name at one rate, so that a new rate is not held back by the debt from an old one."""
        return f"{bucket}/{rate}"

    def debt(self, bucket: str) -> float:
        """Return the seconds until the bucket is full."""
        return max(0, self._paid_until.get(bucket, 0) - time.monotonic())

    def charge(self, bucket: str, seconds: float) -> None:
        self._charge_from(time.monotonic(), bucket, seconds)

    def _charge_from(self, moment: float, bucket: str, seconds: float) -> None:
        self._paid_until[bucket] = max(self._paid_until.get(bucket, moment), moment) + seconds

    def take_slot(self, pool: str, limit: int) -> bool:
        if (taken := self._slots.get(pool, 0)) >= limit:
            return False
        self._slots[pool] = taken + 1
        return True

    def slots_taken(self, pool: str) -> int:
        return self._slots.get(pool, 0)

    def free_slot(self, pool: str) -> None:
        if taken := self._slots.pop(pool) - 1:
            self._slots[pool] = taken

    async def take_shared_slot(self, pool: str, limit: int) -> bool:
        """Take a slot of a pool that counts over all replicas."""
        return self.take_slot(pool, limit)

    async def free_shared_slot(self, pool: str) -> None:
        self.free_slot(pool)

    async def drop_expired(self) -> None:
        now = time.monotonic()
        self._paid_until = {bucket: moment for bucket, moment in self._paid_until.items() if moment > now}
