"""What becomes of a call whose caller hangs up."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import partial

from a2a_gateway.gate.abandoned import AbandonedCall, AbandonedCalls
from a2a_gateway.gate.call import Call, Exchange, LongCall, Storing
from a2a_gateway.gate.quotas import Slot
from a2a_gateway.identity.principal import Principal
from a2a_gateway.upstream.budget import REQUESTS


class Departure:
    """The watch on one call's caller. When it leaves, a call that may wait for long gives up its slots.

    A read, a stream or a tool's call is cancelled. What changes something at an agent goes on, in the caller's pool.
    """

    def __init__(self, exchange: Exchange, pools: AbandonedCalls) -> None:
        self._exchange, self._pools, self._task = exchange, pools, asyncio.current_task()
        self._slots: list[Slot] = []
        self._freeing: list[asyncio.Task[None]] = []
        self._is_pooled = False
        self.cause: str | None = None
        """Why it cancelled the call, if it did."""

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        self._exchange.on_leaving(None)

    def freeing(self, slot: Slot | None) -> AbstractAsyncContextManager[None]:
        """The slot, which it frees if the call moves to a pool."""
        if slot is None or self._is_pooled:
            return nullcontext()
        self._slots.append(slot)
        return slot

    def watch(self, call: Call, principal: Principal) -> None:
        if isinstance(call, LongCall) and call.changes_agent:
            self._exchange.on_leaving(partial(self._move_to_pool, principal.uid, call.changes_agent, call.is_a_send))
        elif isinstance(call, LongCall) or call.is_read_only:
            self.cancel_on_leaving()

    @contextmanager
    def while_waiting(self, call: Call, principal: Principal) -> Iterator[None]:
        """For a wait before the decision. Nothing has been done yet, so even a write can be cancelled."""
        if not (isinstance(call, Storing) and call.is_never_repeated):
            self.cancel_on_leaving()
        yield
        self._exchange.on_leaving(None)
        self.watch(call, principal)

    def cancel_on_leaving(self) -> None:
        self._exchange.on_leaving(self._cancel)

    def require_room(self, call: Call, principal: Principal) -> None:
        """A send that could not wait for its task's id is not made. Raises Refusal."""
        if isinstance(call, LongCall) and call.changes_agent and call.is_a_send:
            self._pools.require_room(principal.uid, call.changes_agent)

    def _move_to_pool(self, caller_uid: str, agent_name: str, is_a_send: bool) -> None:
        if self._is_pooled or self._task is None:
            return
        if not is_a_send and self._pools.is_full(caller_uid, agent_name):
            self._cancel()
            return
        self._is_pooled, drop = True, partial(self._cancel, "no room among abandoned calls")
        self._freeing = [asyncio.create_task(slot.free()) for slot in self._slots]
        self._pools.add(AbandonedCall(caller_uid, agent_name, REQUESTS.held_by(self._task), drop), self._task)

    def _cancel(self, cause: str = "the caller left") -> None:
        if self._task and not self.cause:
            self.cause = cause
            self._task.cancel()
