"""How much one client may ask for, so that its flood leaves the others served."""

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
from a2a_gateway.state.task_owners import SharedState

_CALLS_WITHOUT_TURNS = 32


class RateBucket(msgspec.Struct, frozen=True):
    """A principal has one rate and one number of open calls for each."""

    bucket: str
    max_wait_seconds: float = 0


class CallLimiter:
    def __init__(self, state: SharedState, limits: Limits) -> None:
        self._state, self._limits = state, limits

    async def spend_call(self, principal: Principal, rate_bucket: RateBucket) -> None:
        if principal.is_anonymous:
            return
        own_rate = principal.allowances.rate
        if own_rate == 0:
            return
        rate = own_rate or self._limits.calls_per_second
        burst = max(1, 2 * own_rate) if own_rate else self._limits.call_burst
        patience = rate_bucket.max_wait_seconds
        while wait := await self._state.spend(f"{rate_bucket.bucket}/{principal.uid}", rate, burst):
            if (patience := patience - wait) < 0:
                raise rate_limited("calls_per_second", rate, wait)
            await asyncio.sleep(wait)

    async def count_failed_login(self, address: str) -> None:
        """Only failures are ever refused for it, so a flood shuts out nobody who shares its address."""
        await self._spend_for(address, "failed_logins_per_minute", self._limits.failed_logins_per_minute)

    async def count_sign_in(self, address: str) -> None:
        await self._spend_for(address, "sign_ins_per_minute", self._limits.sign_ins_per_minute)

    async def _spend_for(self, address: str, limit_name: str, most: int) -> None:
        if wait := await self._state.spend(f"{limit_name}/{_network_of(address)}", most / 60, most):
            raise rate_limited(limit_name, most, wait, "address")

    async def wait_for_turn(self, principal: Principal, rate_bucket: RateBucket) -> None:
        """Of a burst from one caller, one call begins in each pass of the event loop, so others get in between."""
        if self._state.slots_taken(f"open_calls/{rate_bucket.bucket}/{principal.uid}") > _CALLS_WITHOUT_TURNS:
            await let_others_run()

    def call_slot(self, principal: Principal, rate_bucket: RateBucket) -> "ConcurrencySlot | None":
        if principal.is_anonymous:
            return None
        return self._slot(principal, "open_calls", self._open_calls, rate_bucket.bucket)

    @cached_property
    def _open_calls(self) -> int:
        """Not before the first call, since the server raises the limit on open files as it starts."""
        return calls_for_one_caller(self._limits.open_calls, self._limits.open_connections)

    def list_slot(self, principal: Principal) -> "ConcurrencySlot":
        return self._slot(principal, "open_lists", self._limits.open_lists)

    def stream_slot(self, principal: Principal) -> "ConcurrencySlot":
        return self._slot(principal, "open_streams", self._limits.open_streams)

    def _slot(self, principal: Principal, limit_name: str, limit: int, bucket: str = "") -> "ConcurrencySlot":
        return ConcurrencySlot(self._state, f"{limit_name}/{bucket}/{principal.uid}", limit_name, limit)


class ConcurrencySlot(msgspec.Struct):
    """One place under a limit on what is open at once."""

    state: SharedState
    pool: str
    limit_name: str
    limit: int

    async def __aenter__(self) -> None:
        await self.take()

    async def __aexit__(self, *_: object) -> None:
        await self.free()

    async def take(self) -> None:
        if not await self.state.take_slot(self.pool, self.limit):
            raise rate_limited(self.limit_name, self.limit, 1)

    async def free(self) -> None:
        await self.state.free_slot(self.pool)


def _network_of(address: str) -> str:
    """One host can have a whole IPv6 /64."""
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
