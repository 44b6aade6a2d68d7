"""How much one client may ask for, so that its flood leaves the others served."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.state import SharedState
from a2a_gateway.identity.principal import Principal


class Quotas:
    def __init__(self, state: SharedState, limits: Limits) -> None:
        self._state, self._limits = state, limits

    async def spend_call(self, principal: Principal, revision: Revision) -> None:
        if principal.is_anonymous:
            return
        own_rate = revision.clients[principal.name].entry.rate
        if own_rate == 0:
            return
        rate = own_rate or self._limits.calls_per_second
        burst = max(1, 2 * own_rate) if own_rate else self._limits.call_burst
        if wait := await self._state.spend(principal.uid, rate, burst):
            raise _over("calls_per_second", rate, wait)

    @asynccontextmanager
    async def stream_slot(self, principal: Principal) -> AsyncIterator[None]:
        if not await self._state.open_stream(principal.uid, self._limits.open_streams):
            raise _over("open_streams", self._limits.open_streams, 1)
        try:
            yield
        finally:
            await self._state.close_stream(principal.uid)


def _over(limit_name: str, limit: float, wait: float) -> Refusal:
    return Refusal(
        Reason.RATE_LIMITED,
        f"This client is over the limit {limit_name} ({limit:g}).",
        cause=f"over {limit_name}",
        metadata={"limit": limit_name},
        retry_after=math.ceil(wait),
    )
