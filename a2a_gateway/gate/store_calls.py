"""Calls for the store agent. Each is one decision, on its skill."""

import uuid
from dataclasses import dataclass

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.agent_calls import check_message
from a2a_gateway.gate.call import Call, Permit
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, STORE, Demand
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import Operation
from a2a_gateway.skills.catalog import read_skill_call
from a2a_gateway.skills.retries import run_once
from a2a_gateway.skills.skill import Change, Invocation
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.agent_client import task_not_found


@dataclass(frozen=True)
class StoreAgent:
    store: Store
    audit: AuditLog
    limits: Limits

    def call(self, revision: Revision, principal: Principal, operation: Operation, request: model.Request) -> Call:
        if isinstance(request, model.SendMessageRequest):
            return _SkillCall(self, revision, principal, operation, request)
        return _TaskCall(operation, request)


class _SkillCall:
    def __init__(
        self,
        agent: StoreAgent,
        revision: Revision,
        principal: Principal,
        operation: Operation,
        request: model.SendMessageRequest,
    ) -> None:
        self._agent, self._schemas, self._principal = agent, revision.schemas, principal
        self._skill, self._input = read_skill_call(request.message)
        self._input.check(agent.limits)
        self.content = request
        self.streams = operation.streams
        self.demands = self._skill.demands(self._skill.action, principal.project, self._input)

    async def check(self) -> None:
        check_message(self.content)
        if self.content.message.task_id:
            raise task_not_found("the store has no tasks")

    async def perform(self, permit: Permit) -> model.SendMessageResponse:
        agent, message = self._agent, self.content.message
        call = Invocation(self._principal, permit.decision_id, agent.store, permit.changes, agent.limits, self._schemas)
        result: object
        if isinstance(self._input, Change):
            result, first_decision = await run_once(call, self._skill, self._input, message.message_id, agent.audit)
            if first_decision:
                permit.details["retry_of"] = first_decision
        else:
            result = await self._skill.run(call, self._input)
        part = model.Part(data=result, media_type="application/json")
        context_id = message.context_id or str(uuid.uuid4())
        return model.SendMessageResponse(message=model.Message(permit.decision_id, "ROLE_AGENT", [part], context_id))


class _TaskCall:
    """The store answers with messages, so there is never a task to get or cancel."""

    streams = False

    def __init__(self, operation: Operation, request: model.Request) -> None:
        self.content = request
        self.demands = [Demand(A2A_ACTIONS[operation.name], STORE)]

    async def check(self) -> None:
        pass

    async def perform(self, permit: Permit) -> None:
        raise task_not_found("the store has no tasks")
