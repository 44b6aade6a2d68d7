"""The handling of a call whose caller disconnects."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

from a2a_gateway.gate.call import Call, Exchange, StoringCall, UpstreamCall
from a2a_gateway.gate.call_limits import ConcurrencySlot
from a2a_gateway.identity.principal import Principal
from a2a_gateway.net.byte_budget import REQUESTS
from a2a_gateway.state.abandoned_calls import AbandonedCall, AbandonedCalls


class DisconnectWatcher:
    """The disconnect watcher holds one call's concurrency slots, and acts when its caller disconnects.

    A read, a stream or a tool call is cancelled. A call that changes something at an agent frees its slots and
    continues as an abandoned call, a send only until its task has an owner. A write to the store continues unchanged.
    """

    cause: str | None = None
    """Why the watcher cancelled the call, if it did."""
    _slot: ConcurrencySlot | None = None
    _shared_slot: ConcurrencySlot | None = None
    _is_pooled = False

    def __init__(self, exchange: Exchange, pools: AbandonedCalls) -> None:
        self._exchange, self._pools, self.task = exchange, pools, cast("asyncio.Task[object]", asyncio.current_task())

    def hold(self, slot: ConcurrencySlot | None) -> None:
        """Take the call's slot on this replica, until the call ends or is abandoned. Raises Refusal."""
        if slot and not self._is_pooled:
            slot.take()
            self._slot = slot

    async def hold_shared(self, slot: ConcurrencySlot) -> None:
        """Take a stream's slot as well, which counts on all replicas. Raises Refusal."""
        if not self._is_pooled:
            await slot.take_shared()
            self._shared_slot = slot

    def watch(self, call: Call, principal: Principal) -> None:
        """Choose what a disconnect does to this call."""
        if isinstance(call, UpstreamCall) and call.changes_agent:
            self._exchange.on_disconnect(partial(self._move_to_pool, principal.uid, call.changes_agent, call.is_a_send))
        elif isinstance(call, UpstreamCall) or call.is_read_only:
            self.cancel_on_disconnect()

    @contextmanager
    def while_waiting(self, call: Call, principal: Principal) -> Iterator[None]:
        """Cancel on a disconnect during a wait before the decision. Even a write has done nothing by then."""
        if not (isinstance(call, StoringCall) and call.is_never_repeated):
            self.cancel_on_disconnect()
        yield
        self._exchange.on_disconnect(None)
        self.watch(call, principal)

    def cancel_on_disconnect(self) -> None:
        self._exchange.on_disconnect(self._cancel)

    def require_room(self, call: Call, principal: Principal) -> None:
        """Refuse a send that could not wait for its task's id if its caller disconnected."""
        if isinstance(call, UpstreamCall) and call.changes_agent and call.is_a_send:
            self._pools.require_room(principal.uid, call.changes_agent)

    def _move_to_pool(self, caller_uid: str, agent_name: str, is_a_send: bool) -> None:
        if self._is_pooled:
            return
        if not is_a_send and self._pools.is_full(caller_uid, agent_name):
            self._cancel()
            return
        self._is_pooled, drop = True, partial(self._cancel, "no room among abandoned calls")
        self._freeing = asyncio.create_task(self.free_slots())
        self._pools.add(AbandonedCall(caller_uid, agent_name, REQUESTS.held_by(self.task), drop), self.task)

    async def free_slots(self) -> None:
        if slot := self._slot:
            self._slot = None
            slot.rate_limiter.free_slot(slot.pool)
        if slot := self._shared_slot:
            self._shared_slot = None
            await slot.rate_limiter.free_shared_slot(slot.pool)

    def _cancel(self, cause: str = "the caller left") -> None:
        if not self.cause:
            self.cause = cause
            self.task.cancel()
