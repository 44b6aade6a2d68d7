"""Limits on a caller's rate and on its open calls, so that one caller's flood leaves the others served."""

import asyncio
import math
from functools import cached_property

import msgspec

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.config.addresses import address_from
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.net.descriptors import calls_for_one_caller
from a2a_gateway.state.rate_limiter import RateLimiter

_CALLS_WITHOUT_TURNS = 32


class RateBucket(msgspec.Struct, frozen=True):
    """The name under which a call counts. A principal has a separate rate and count of open calls for each."""

    bucket: str
    max_wait_seconds: float = 0
    """How long a call over the rate is delayed before it is refused."""


class CallLimiter:
    """The call limiter applies the configured rates and concurrency limits to principals and to addresses."""

    def __init__(self, rate_limiter: RateLimiter, limits: Limits) -> None:
        self._rate_limiter, self._limits = rate_limiter, limits

    async def spend_call(self, principal: Principal, rate_bucket: RateBucket) -> None:
        """Count one call against the principal's rate. A rate of 0 means no limit. Raises Refusal."""
        if principal.is_anonymous or (own_rate := principal.limits.rate) == 0:
            return
        rate = own_rate or self._limits.calls_per_second
        burst = max(1, 2 * own_rate) if own_rate else self._limits.call_burst
        seconds_left = rate_bucket.max_wait_seconds
        while wait := self._rate_limiter.spend(f"{rate_bucket.bucket}/{principal.uid}", rate, burst):
            if (seconds_left := seconds_left - wait) < 0:
                raise rate_limited("calls_per_second", rate, wait)
            await asyncio.sleep(wait)

    async def count_failed_login(self, address: str) -> None:
        """Count a failed authentication. Only failures are refused, so a flood locks out nobody at its address."""
        self._spend_for(address, "failed_logins_per_minute", self._limits.failed_logins_per_minute)

    async def count_sign_in(self, address: str) -> None:
        self._spend_for(address, "sign_ins_per_minute", self._limits.sign_ins_per_minute)

    async def count_registration(self, address: str) -> None:
        self._spend_for(address, "registrations_per_minute", self._limits.registrations_per_minute)

    async def count_stored_registration(self) -> None:
        """Count a registration against the one rate for all addresses, which bounds what strangers write to disk."""
        limit = self._limits.all_registrations_per_minute
        if wait := self._rate_limiter.spend("all_registrations", limit / 60, limit):
            raise rate_limited("all_registrations_per_minute", limit, wait, "gateway")

    def _spend_for(self, address: str, limit_name: str, limit: int) -> None:
        if wait := self._rate_limiter.spend(f"{limit_name}/{network_of(address)}", limit / 60, limit):
            raise rate_limited(limit_name, limit, wait, "address")

    async def wait_for_turn(self, principal: Principal, rate_bucket: RateBucket) -> None:
        """Start one call of a large burst in each pass of the event loop, so that other callers get in between."""
        if self._rate_limiter.slots_taken(f"open_calls/{rate_bucket.bucket}/{principal.uid}") > _CALLS_WITHOUT_TURNS:
            await let_others_run()

    def call_slot(self, principal: Principal, rate_bucket: RateBucket) -> "ConcurrencySlot | None":
        if principal.is_anonymous:
            return None
        return self._slot(principal, "open_calls", self._open_calls, rate_bucket.bucket)

    @cached_property
    def _open_calls(self) -> int:
        """The limit on open calls. It is computed late, because the server raises the file limit as it starts."""
        return calls_for_one_caller(self._limits.open_calls, self._limits.open_connections)

    def list_slot(self, principal: Principal) -> "ConcurrencySlot":
        return self._slot(principal, "open_lists", self._limits.open_lists)

    def stream_slot(self, principal: Principal) -> "ConcurrencySlot":
        """Return a slot to take with `take_shared`. The other limits protect a replica's own memory and sockets."""
        return self._slot(principal, "open_streams", self._limits.open_streams)

    def notification_slot(self, principal: Principal) -> "ConcurrencySlot":
        # When sockets are short, a caller's idle streams get half as many as its calls.
        limit = calls_for_one_caller(2 * self._limits.notification_streams, self._limits.open_connections) // 2
        return self._slot(principal, "notification_streams", limit)

    def _slot(self, principal: Principal, limit_name: str, limit: int, bucket: str = "") -> "ConcurrencySlot":
        return ConcurrencySlot(self._rate_limiter, f"{limit_name}/{bucket}/{principal.uid}", limit_name, limit)


class ConcurrencySlot(msgspec.Struct):
    """One unit of a limit on the calls, streams or task lists that a principal has open at once."""

    rate_limiter: RateLimiter
    pool: str
    limit_name: str
    limit: int

    async def __aenter__(self) -> None:
        self.take()

    async def __aexit__(self, *_: object) -> None:
        self.rate_limiter.free_slot(self.pool)

    def take(self) -> None:
        if not self.rate_limiter.take_slot(self.pool, self.limit):
            raise rate_limited(self.limit_name, self.limit, 1)

    async def take_shared(self) -> None:
        """Take the slot, counting those that the principal has on other replicas."""
        if not await self.rate_limiter.take_shared_slot(self.pool, self.limit):
            raise rate_limited(self.limit_name, self.limit, 1)


def network_of(address: str) -> str:
    """Return an IPv4 address itself, or an IPv6 address's /64, because one host can have a whole /64."""
    try:
        parsed = address_from(address)
    except ValueError:
        return address
    return str(parsed) if parsed.version == 4 else parsed.packed[:8].hex()


def rate_limited(limit_name: str, limit: float, wait: float, who: str = "client") -> Refusal:
    return Refusal(
        Reason.RATE_LIMITED,
        f"This {who} is over the limit {limit_name} ({limit:g}).",
        cause=f"over {limit_name}",
        metadata={"limit": limit_name},
        retry_after=math.ceil(wait),
    )
