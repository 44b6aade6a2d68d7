"""Calls for the store agent. A message to it is one decision, on its skill."""

import asyncio
import uuid

import msgspec

from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.gate.call import AlsoPermits, Call, CallContext
from a2a_gateway.guard.a2a import label
from a2a_gateway.handlers.a2a.handler import A2aRequest, require_supported
from a2a_gateway.handlers.store.catalog import permitted_skills
from a2a_gateway.handlers.store.skill_call import SkillCall, StoreHandler
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, STORE, AccessRequest
from a2a_gateway.protocol import model
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.catalog import CAPABILITIES, read_skill_call, store_card
from a2a_gateway.upstream.errors import task_not_found


def store_call(agent: StoreHandler, revision: Revision, principal: Principal, asked: A2aRequest) -> Call:
    if isinstance(asked.request, model.SendMessageRequest):
        return SkillMessageCall(agent, revision, principal, asked, asked.request.message)
    return StoreQueryCall(agent, revision, principal, asked)


class SkillMessageCall(SkillCall):
    def __init__(
        self, agent: StoreHandler, revision: Revision, principal: Principal, asked: A2aRequest, message: model.Message
    ) -> None:
        super().__init__(agent, revision, principal, *read_skill_call(message))
        self._asked, self._message, self.streams = asked, message, asked.operation.streams

    async def check(self, also_permits: AlsoPermits) -> None:
        require_supported(self._asked, CAPABILITIES)
        if self._message.task_id:
            raise task_not_found("the store has no tasks")
        await super().check(also_permits)

    async def perform(self, context: CallContext) -> model.SendMessageResponse:
        result, origin = await self.run(context, self._message.message_id)
        part = model.Part(data=result, media_type="application/json")
        reply = model.Message(context.decision_id, "ROLE_AGENT", [part], self._message.context_id or str(uuid.uuid4()))
        label(reply, origin)
        return model.SendMessageResponse(message=reply)


class StoreQueryCall:
    """The store answers with messages, so it never has a task."""

    is_read_only = True

    def __init__(self, agent: StoreHandler, revision: Revision, principal: Principal, asked: A2aRequest) -> None:
        self._agent, self._revision, self._principal, self._asked = agent, revision, principal, asked
        self.content, self.streams = asked.request, asked.operation.streams
        self.access_requests = [AccessRequest(A2A_ACTIONS[asked.operation.name], STORE)]

    async def check(self, also_permits: AlsoPermits) -> None:
        require_supported(self._asked, CAPABILITIES)

    async def perform(self, context: CallContext) -> model.Reply:
        if isinstance(self.content, model.ListTasksRequest):
            return model.ListTasksResponse([], "", self.content.page_size or model.DEFAULT_PAGE_SIZE, 0)
        if not isinstance(self.content, model.GetExtendedAgentCardRequest):
            raise task_not_found("the store has no tasks")
        card, permitted = store_card(), await permitted_skills(self._revision, self._principal)
        card["skills"] = [skill for skill in card["skills"] if skill["id"] in permitted]
        published = await asyncio.to_thread(self._agent.publisher.card, card, STORE_AGENT)
        return model.Card(msgspec.json.decode(published.body))
