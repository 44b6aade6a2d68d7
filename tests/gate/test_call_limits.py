"""A caller's burst begins one call in each pass of the event loop, so that other callers get in between."""

import asyncio
from types import SimpleNamespace

import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.call_limits import CallLimiter, RateBucket
from a2a_gateway.state.rate_limiter import RateLimiter


@pytest.mark.parametrize(("burst", "begun_first"), [(10, 10), (60, 32)])
def test_another_caller_begins_before_the_rest_of_a_large_burst(burst, begun_first):
    call_limiter, begun = CallLimiter(RateLimiter(), Limits()), []

    async def call(uid):
        principal = SimpleNamespace(uid=uid, is_anonymous=False)
        call_limiter.call_slot(principal, RateBucket("calls")).take()
        await call_limiter.wait_for_turn(principal, RateBucket("calls"))
        begun.append(uid)

    async def everyone():
        await asyncio.gather(*(call("burst") for _ in range(burst)), call("other"))

    asyncio.run(everyone())
    assert (begun.index("other"), len(begun)) == (begun_first, burst + 1)
