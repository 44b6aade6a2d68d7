"""The handler for A2A requests to the store agent, and the calls that it builds."""

import asyncio
import secrets
from dataclasses import dataclass

from a2a_gateway.cards.publish import in_version
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.gate.call import AlsoPermits, Call, CallContext
from a2a_gateway.guard.a2a import label
from a2a_gateway.handlers.a2a.request import A2aRequest, require_supported
from a2a_gateway.handlers.store.skill_call import SkillCall, SkillRunner
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, STORE, AccessRequest
from a2a_gateway.protocol import model
from a2a_gateway.revision.permitted_skills import permitted_skills
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.catalog import CAPABILITIES, read_skill_call, store_card
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.errors import task_not_found


@dataclass(frozen=True)
class StoreHandler:
    """The store handler builds the call for an A2A request to the store agent."""

    _runner: SkillRunner
    _publisher: CardPublisher

    def call(self, revision: Revision, principal: Principal, request: A2aRequest) -> Call:
        if isinstance(request.params, model.SendMessageRequest):
            return SkillMessageCall(self._runner, revision, principal, request, request.params.message)
        return StoreQueryCall(self._publisher, revision, principal, request)


class SkillMessageCall(SkillCall):
    """A store skill called by an A2A message. Policy decides on the skill, and not on SendMessage."""

    def __init__(
        self, runner: SkillRunner, revision: Revision, principal: Principal, request: A2aRequest, message: model.Message
    ) -> None:
        super().__init__(runner, revision, principal, *read_skill_call(message))
        self._request, self._message, self.streams = request, message, request.operation.streams

    async def check(self, also_permits: AlsoPermits) -> None:
        require_supported(self._request, CAPABILITIES)
        if self._message.task_id:
            raise task_not_found("the store has no tasks")
        await super().check(also_permits)

    async def perform(self, context: CallContext) -> model.SendMessageResponse:
        result, origin = await self._runner.run(self, context, self._message.message_id)
        part = model.Part(data=result, media_type="application/json")
        reply = model.Message(context.decision_id, "ROLE_AGENT", [part], self._message.context_id or _new_context_id())
        label(reply, origin)
        return model.SendMessageResponse(message=reply)


def _new_context_id() -> str:
    """Return a random UUID, in a tenth of the time that the uuid module takes."""
    digits = secrets.token_hex(15)
    return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"


class StoreQueryCall:
    """Any A2A request to the store agent but a message. The store responds with messages, so it has no tasks."""

    is_read_only = True

    def __init__(self, publisher: CardPublisher, revision: Revision, principal: Principal, request: A2aRequest) -> None:
        self._publisher, self._revision, self._principal, self._request = publisher, revision, principal, request
        self.content, self.streams = request.params, request.operation.streams
        self.access_requests = [AccessRequest(A2A_ACTIONS[request.operation.name], STORE)]

    async def check(self, also_permits: AlsoPermits) -> None:
        require_supported(self._request, CAPABILITIES)

    async def perform(self, context: CallContext) -> model.Reply:
        if isinstance(self.content, model.ListTasksRequest):
            return model.ListTasksResponse([], "", self.content.page_size or model.DEFAULT_PAGE_SIZE, 0)
        if not isinstance(self.content, model.GetExtendedAgentCardRequest):
            raise task_not_found("the store has no tasks")
        card, permitted = store_card(), await permitted_skills(self._revision, self._principal)
        card["skills"] = [skill for skill in card["skills"] if skill["id"] in permitted]
        published = await asyncio.to_thread(self._publisher.card, card, STORE_AGENT)
        return model.Card(await asyncio.to_thread(in_version, published, self._request.version))
