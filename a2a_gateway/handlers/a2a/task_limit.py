"""The cap on a caller's unfinished tasks, each of which holds state in its agent."""

import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager
from functools import partial

from a2a_gateway._lib import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call_limits import rate_limited
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import GET_TASK
from a2a_gateway.upstream.a2a.client import A2aExtensions

_RETRY_SECONDS = 5  # Nobody knows when a task will end, and each try asks the agent.


@asynccontextmanager
async def reserve_task(proxy: AgentProxy, request: model.Request, decision_id: str) -> AsyncIterator[None]:
    """A message that names no task counts as one until the agent's answer says what it made. Raises Refusal.

    It may call the agent, so it comes after the decision is durable.
    """
    with ExitStack() as reservation:
        if isinstance(request, model.SendMessageRequest) and not request.message.task_id:
            limits, count = proxy.agents.limits, proxy.agents.state.task_count(proxy.agent_uid, proxy.principal.uid)
            most = proxy.principal.allowances.unfinished_tasks or limits.unfinished_tasks
            if not await count.reserve(most, partial(_has_ended, proxy, decision_id), limits.connect_seconds):
                raise rate_limited("unfinished_tasks", most, _RETRY_SECONDS)
            reservation.callback(count.release)
            proxy.ownership.on_task_counted = reservation.close
        yield


async def _has_ended(proxy: AgentProxy, decision_id: str, task_id: str) -> bool:
    """Only the task's state is read. Nothing of it reaches the caller, so it is not inspected and taints nobody."""
    agents, agent, owner = proxy.agents, proxy.target.route.agent, proxy.principal
    token = agents.tokens.mint(owner, agent.name, agent.entry, decision_id, time.time(), owner.uid, ahead=clock.ahead())
    request, extensions = model.GetTaskRequest(task_id, 0), A2aExtensions(proxy.extensions.requested)
    replies = agents.client.call(
        proxy.target, GET_TASK, request, request_id=decision_id, token=token, extensions=extensions
    )
    try:
        async with aclosing(replies):
            task = await anext(replies)
    except Refusal as refusal:
        return refusal.reason is Reason.TASK_NOT_FOUND
    return isinstance(task, model.Task) and task.status.state in model.TERMINAL_STATES
