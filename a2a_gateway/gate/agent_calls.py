"""Calls for upstream agents: an A2A operation, or a read of the public card."""

import time
from collections.abc import Collection
from contextlib import aclosing
from dataclasses import dataclass

import msgspec

from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import STORE_AGENT
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Permit
from a2a_gateway.gate.ownership import Ownership
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.state import SharedState
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import UpstreamTokens
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, GET_AGENT_CARD, STORE, Demand, Entity, agent_entity
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import Operation
from a2a_gateway.upstream.admission import Route
from a2a_gateway.upstream.agent_client import AgentClient
from a2a_gateway.upstream.directory import Directory


@dataclass(frozen=True)
class Agents:
    """What these calls work with."""

    directory: Directory
    client: AgentClient
    tokens: UpstreamTokens
    state: SharedState
    limits: Limits
    store_card: PublishedCard

    async def route(self, name: str, revision: Revision) -> tuple[Route, PublishedCard]:
        if name not in revision.agents:
            raise Refusal(Reason.AGENT_NOT_FOUND, f'There is no agent "{name}".')
        return await self.directory.route(revision.agents[name])


def _entity(name: str, revision: Revision) -> Entity:
    """A name that no agent has is put to policy like any other, so a refusal does not show which exist."""
    if name == STORE_AGENT:
        return STORE
    return revision.agents[name].entity if name in revision.agents else agent_entity(name, signed=False)


def check_message(request: model.Request) -> None:
    if not isinstance(request, model.SendMessageRequest):
        return
    # Otherwise a caller could plant turns in a task's history that look like the agent's own.
    if request.message.role != "ROLE_USER":
        raise Refusal(Reason.INVALID_PARAMS, 'A caller\'s message has the role "ROLE_USER".')
    # An agent that was handed a caller's webhook would call it around the gateway.
    if request.configuration and request.configuration.task_push_notification_config is not None:
        raise Refusal(Reason.PUSH_NOTIFICATION_NOT_SUPPORTED, "This gateway does not offer push notifications.")


class CardRead:
    content = None
    streams = False

    def __init__(self, agents: Agents, revision: Revision, name: str) -> None:
        self._agents, self._revision, self._name = agents, revision, name
        self.demands = [Demand(GET_AGENT_CARD, _entity(name, revision))]

    async def check(self) -> None:
        if self._name == STORE_AGENT:
            self._card = self._agents.store_card
        else:
            _, self._card = await self._agents.route(self._name, self._revision)

    async def perform(self, permit: Permit) -> PublishedCard:
        return self._card


class AgentCall:
    def __init__(
        self,
        agents: Agents,
        revision: Revision,
        principal: Principal,
        name: str,
        operation: Operation,
        request: model.Request,
        extensions: Collection[str],
    ) -> None:
        self._agents, self._revision, self._principal, self._name = agents, revision, principal, name
        self._operation, self._extensions = operation, extensions
        self.content = request
        self.streams = operation.streams
        self.demands = [Demand(A2A_ACTIONS[operation.name], _entity(name, revision))]

    async def check(self) -> None:
        check_message(self.content)
        self._route, _ = await self._agents.route(self._name, self._revision)
        if self.streams and not self._route.streams:
            raise Refusal(Reason.UNSUPPORTED_OPERATION, "This agent does not stream; use SendMessage.")
        agent_uid = self._route.agent.entry.uid
        self._ownership = Ownership(self._agents.state, self._principal, agent_uid, self._agents.limits.identifiers)
        self._for_agent = await self._ownership.check_request(self.content)

    async def perform(self, permit: Permit) -> model.Reply | None:
        replies = self._agents.client.call(
            self._route,
            self._operation,
            msgspec.structs.replace(self._for_agent, tenant=self._route.tenant),
            request_id=permit.decision_id,
            token=self._agents.tokens.mint(self._principal, self._name, permit.decision_id, time.time()),
            extensions=self._extensions,
        )
        async with aclosing(replies):
            async for reply in replies:
                event = model.payload_of(reply)
                await self._ownership.check_reply(event, permit.changes)
                if not self.streams or model.ends_stream(event):
                    return reply
                await permit.emit(reply)
        return None
