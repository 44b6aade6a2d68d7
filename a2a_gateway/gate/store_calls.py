"""Calls for the store agent. A message to it is one decision, on its skill."""

import asyncio
import re
import uuid
from dataclasses import dataclass

import msgspec

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.agents import Asked, check_fit
from a2a_gateway.gate.call import AlsoPermits, Call, Permit
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, STORE, Demand, store_entity
from a2a_gateway.protocol import model
from a2a_gateway.skills.catalog import CAPABILITIES, SKILLS, read_skill_call, store_card
from a2a_gateway.skills.retries import run_once
from a2a_gateway.skills.skill import Change, Invocation
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.agent_errors import task_not_found
from a2a_gateway.upstream.publisher import Publisher

_NAME_IN_A_RULE = re.compile(r'(?:(?:Collection|Lease)::"[^"/]*/|\.name\s*(?:==|like)\s*")([^"\\]*)"')


@dataclass(frozen=True)
class StoreAgent:
    store: Store
    audit: AuditLog
    limits: Limits
    publisher: Publisher

    def call(self, revision: Revision, principal: Principal, asked: Asked) -> Call:
        if isinstance(asked.request, model.SendMessageRequest):
            return _SkillCall(self, revision, principal, asked, asked.request)
        return _OtherCall(self, revision, principal, asked)


async def permitted_skills(revision: Revision, principal: Principal) -> set[str]:
    """Those permitted on a name that no rule has, or on one that a rule spells out. It informs, and grants nothing."""
    names = {
        "",
        *(name.replace("*", "") for rule in revision.policy.rules for name in _NAME_IN_A_RULE.findall(rule.text)),
    }
    permitted: set[str] = set()
    for name in names:
        await asyncio.sleep(0)
        for skill in (SKILLS[each] for each in SKILLS.keys() - permitted):
            resource = store_entity(skill.action.resource_type, principal.project, name)
            if revision.permits(principal, Demand(skill.action, resource)):
                permitted.add(skill.name)
    return permitted


class _SkillCall:
    def __init__(
        self,
        agent: StoreAgent,
        revision: Revision,
        principal: Principal,
        asked: Asked,
        request: model.SendMessageRequest,
    ) -> None:
        self._agent, self._schemas, self._principal = agent, revision.schemas, principal
        self._skill, self._input = read_skill_call(request.message)
        self._input.check(agent.limits)
        self.content = request
        self._asked, self.streams = asked, asked.operation.streams
        self.demands = self._skill.demands(self._skill.action, principal.project, self._input)

    async def check(self, also_permits: AlsoPermits) -> None:
        check_fit(self._asked, CAPABILITIES)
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


class _OtherCall:
    """The store answers with messages, so it never has a task."""

    def __init__(self, agent: StoreAgent, revision: Revision, principal: Principal, asked: Asked) -> None:
        self._agent, self._revision, self._principal, self._asked = agent, revision, principal, asked
        self.content, self.streams = asked.request, asked.operation.streams
        self.demands = [Demand(A2A_ACTIONS[asked.operation.name], STORE)]

    async def check(self, also_permits: AlsoPermits) -> None:
        check_fit(self._asked, CAPABILITIES)

    async def perform(self, permit: Permit) -> model.Reply:
        if isinstance(self.content, model.ListTasksRequest):
            return model.ListTasksResponse([], "", self.content.page_size or model.DEFAULT_PAGE_SIZE, 0)
        if not isinstance(self.content, model.GetExtendedAgentCardRequest):
            raise task_not_found("the store has no tasks")
        card, permitted = store_card(), await permitted_skills(self._revision, self._principal)
        card["skills"] = [skill for skill in card["skills"] if skill["id"] in permitted]
        published = await asyncio.to_thread(self._agent.publisher.card, card, STORE_AGENT)
        return model.Card(msgspec.json.decode(published.body))
