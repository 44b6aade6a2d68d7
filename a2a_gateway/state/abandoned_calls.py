"""Calls to agents that continue after their caller disconnected, so that the tasks they create still get an owner."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.net.descriptors import socket_ceiling

_RETRY_SECONDS = 5  # Nobody knows when the agent will answer.


@dataclass(frozen=True, eq=False)
class AbandonedCall:
    """A call that still waits for its agent's response, although its caller has disconnected."""

    caller_uid: str
    agent_name: str
    held_bytes: int
    """How much its request counts against the limit `held_bytes_each`."""
    drop: Callable[[], object]
    """Cancels the call."""


class AbandonedCalls:
    """A pool of abandoned calls for each caller and agent.

    A full pool refuses new sends, but still takes those already in progress, so `open_calls` bounds its excess. Each
    call holds a socket and its request's memory, so all pools together are limited to a fraction of each.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits, self._count = limits, 0
        self._pools: dict[str, dict[str, list[AbandonedCall]]] = {}
        """By caller and then by agent, the oldest call first."""

    def is_full(self, caller_uid: str, agent_name: str) -> bool:
        if caller_uid not in self._pools:
            return False
        pool, limits = self._pools[caller_uid].get(agent_name, []), self._limits
        return len(pool) >= limits.abandoned_sends or 4 * _bytes_of(pool) >= limits.held_bytes_each

    def require_room(self, caller_uid: str, agent_name: str) -> None:
        """Refuse a new send if the caller's pool for this agent is full."""
        if self.is_full(caller_uid, agent_name):
            raise Refusal(
                Reason.RATE_LIMITED,
                "This agent has yet to answer the sends that this client gave up on, and they are at the limit "
                f"abandoned_sends ({self._limits.abandoned_sends}), or at a quarter of held_bytes_each.",
                cause="over abandoned_sends",
                metadata={"limit": "abandoned_sends"},
                retry_after=_RETRY_SECONDS,
            )

    def add(self, call: AbandonedCall, task: asyncio.Task[object]) -> None:
        """Keep the call until its task ends, or until it is dropped to make room."""
        self._pools.setdefault(call.caller_uid, {}).setdefault(call.agent_name, []).append(call)
        self._count += 1
        task.add_done_callback(lambda _: self._remove(call))
        if call.held_bytes and 2 * sum(map(_bytes_of, self._pools_of(call.caller_uid))) > self._limits.held_bytes_each:
            self._drop(call)
        elif self._count > min(self._limits.open_connections, socket_ceiling() // 4):
            largest = max(self._pools, key=lambda uid: sum(map(len, self._pools_of(uid))))
            self._drop(max(self._pools_of(largest), key=len)[0])

    def _pools_of(self, caller_uid: str) -> list[list[AbandonedCall]]:
        return list(self._pools[caller_uid].values())

    def _drop(self, call: AbandonedCall) -> None:
        self._remove(call)
        call.drop()

    def _remove(self, call: AbandonedCall) -> None:
        pools = self._pools.get(call.caller_uid, {})
        if call in (pool := pools.get(call.agent_name, [])):
            pool.remove(call)
            self._count -= 1
            if not pool:
                del pools[call.agent_name]
            if not pools:
                del self._pools[call.caller_uid]


def _bytes_of(pool: list[AbandonedCall]) -> int:
    return sum(call.held_bytes for call in pool)
