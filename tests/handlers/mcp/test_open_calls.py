"""A caller's cancellation of a tool call, beside the other reasons for which its task is cancelled."""

import asyncio
from types import SimpleNamespace

import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls

KEY = ("session", "1")


def outcome_of(*, cancelled_by, is_also_cut_off=False):
    """Returns the call's result or exception, and how many cancellations of its task are left."""

    async def to_no_other_replica(_):
        pass

    async def call(calls, answer):
        with calls.cancellable("owner", KEY):
            return await answer

    async def scenario():
        channels = SimpleNamespace(replicas=SimpleNamespace(id=""), on_every_replica=lambda *_: to_no_other_replica)
        calls, answer = OpenToolCalls(Limits(), channels), asyncio.Future()
        task = asyncio.create_task(call(calls, answer))
        await asyncio.sleep(0)
        answer.set_result("answered")  # The task has not run since, so a cancellation still comes first.
        await calls.cancel(cancelled_by, KEY)
        if is_also_cut_off:
            task.cancel()
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        return outcome, task.cancelling()

    return asyncio.run(scenario())


def test_its_callers_cancellation_is_a_refusal_and_leaves_the_task_running():
    outcome, left = outcome_of(cancelled_by="owner")
    assert (type(outcome), outcome.reason, left) == (Refusal, Reason.CANCELLED, 0)


def test_another_callers_cancellation_does_nothing():
    assert outcome_of(cancelled_by="other") == ("answered", 0)


@pytest.mark.parametrize("cancelled_by", ["owner", "other"])
def test_a_cancellation_by_the_gate_is_not_swallowed(cancelled_by):
    outcome, left = outcome_of(cancelled_by=cancelled_by, is_also_cut_off=True)
    assert (type(outcome), left) == (asyncio.CancelledError, 1)
