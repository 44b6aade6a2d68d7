"""One caller's line to one agent. Whatever comes back on it has passed the ownership check and the guard."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from a2a_gateway._lib import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.a2a import TaskEventInspector
from a2a_gateway.handlers.a2a.handler import AgentHandler
from a2a_gateway.handlers.a2a.ownership import TaskOwnershipCheck
from a2a_gateway.handlers.a2a.response_filter import AgentResponseFilter
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import GET_TASK, A2aOperation
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.a2a.client import A2aExtensions

# For any other request, the same error may be about a push config or a task that is only referred to.
_ABOUT_THE_TASK_ALONE = (model.GetTaskRequest, model.CancelTaskRequest)
_BROKE_OFF = (Reason.UPSTREAM_UNAVAILABLE, Reason.UPSTREAM_TIMEOUT, Reason.UPSTREAM_ERROR)


@dataclass
class AgentProxy:
    agents: AgentHandler
    target: AgentTarget
    principal: Principal
    extensions: A2aExtensions
    ownership: TaskOwnershipCheck
    details: dict[str, Any] = field(default_factory=dict)
    """For the audit log."""

    @classmethod
    def to(
        cls,
        agents: AgentHandler,
        target: AgentTarget,
        principal: Principal,
        extensions: A2aExtensions,
        owner_uid: str = "",
    ) -> "AgentProxy":
        agent_uid, most = target.route.agent.entry.uid, agents.limits.identifiers
        ownership = TaskOwnershipCheck(agents.state, agent_uid, principal.project, owner_uid or principal.uid, most)
        return cls(agents, target, principal, extensions, ownership)

    @property
    def agent_uid(self) -> str:
        return self.target.route.agent.entry.uid

    async def replies(
        self, operation: A2aOperation, request: model.Request, decision_id: str, changes: Transaction
    ) -> AsyncGenerator[model.Reply]:
        agent, owner = self.target.route.agent, self.ownership.owner_uid
        token = self.agents.tokens.mint(
            self.principal, agent.name, agent.entry, decision_id, time.time(), owner, ahead=clock.ahead()
        )
        replies = self.agents.client.call(
            self.target, operation, request, request_id=decision_id, token=token, extensions=self.extensions
        )
        events = TaskEventInspector(holds=operation.streams)
        arrivals = AgentResponseFilter(agent, self.target.route, self.principal, self.agents, events, self.details)
        try:
            async with aclosing(replies):
                async for reply in replies:
                    if isinstance(reply, model.Task | model.SendMessageResponse):
                        event = model.payload_of(reply)
                        await take_in(event, self.ownership, changes, model.history_length_of(request))
                        released = await arrivals.admit(event, decision_id)
                        if isinstance(reply, model.FinalStreamResponse):  # A 0.3 agent may end in any state.
                            released += await arrivals.finish(decision_id)
                        for chunk in released:
                            yield model.StreamResponse(artifact_update=chunk)
                    yield reply
        except Refusal as refusal:
            is_missing = refusal.reason is Reason.TASK_NOT_FOUND and isinstance(request, _ABOUT_THE_TASK_ALONE)
            if is_missing and owner == self.principal.uid:  # From a supervisor, the agent may only be hiding it.
                await self.ownership.note_missing(request)
            if refusal.quotes_upstream or refusal.reason in _BROKE_OFF:
                for chunk in await arrivals.finish(decision_id):
                    yield model.StreamResponse(artifact_update=chunk)
            raise (await arrivals.admit_error(refusal, decision_id) if refusal.quotes_upstream else refusal) from None
        for chunk in await arrivals.finish(decision_id):
            yield model.StreamResponse(artifact_update=chunk)

    async def ask(
        self, operation: A2aOperation, request: model.Request, decision_id: str, changes: Transaction
    ) -> model.Reply:
        async with aclosing(self.replies(operation, request, decision_id, changes)) as replies:
            return await anext(replies)

    async def get_task(self, task_id: str, history_length: int | None, decision_id: str) -> model.Task:
        """What it learns is committed by itself, so several may run at once."""
        with self.agents.store.transaction() as changes:
            task = await self.ask(GET_TASK, model.GetTaskRequest(task_id, history_length), decision_id, changes)
            await changes.commit()
        if not isinstance(task, model.Task):
            raise TypeError("GetTask gives a task")
        return task


async def take_in(
    event: model.Event, ownership: TaskOwnershipCheck, changes: Transaction, history_length: int | None = None
) -> None:
    """The way in for all that an agent says, in a reply, a stream or a push."""
    if isinstance(event, model.Task) and history_length is not None:  # Not every agent honours it.
        event.history = event.history[-history_length:] if history_length else []
    await ownership.check_reply(event, changes)
