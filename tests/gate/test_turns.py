"""A caller's burst begins one call in each pass of the event loop, so that other callers get in between."""

import asyncio
from types import SimpleNamespace

import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.quotas import Allowance, Quotas
from a2a_gateway.gate.state import SharedState


@pytest.mark.parametrize(("burst", "begun_first"), [(10, 10), (60, 32)])
def test_another_caller_begins_before_the_rest_of_a_large_burst(burst, begun_first):
    quotas, begun = Quotas(SharedState(None, 60), Limits()), []

    async def call(uid):
        principal = SimpleNamespace(uid=uid, is_anonymous=False)
        await quotas.call_slot(principal, Allowance("calls")).take()
        await quotas.wait_for_turn(principal, Allowance("calls"))
        begun.append(uid)

    async def everyone():
        await asyncio.gather(*(call("burst") for _ in range(burst)), call("other"))

    asyncio.run(everyone())
    assert (begun.index("other"), len(begun)) == (begun_first, burst + 1)
