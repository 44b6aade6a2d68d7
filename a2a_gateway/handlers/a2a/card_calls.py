"""Cards: an agent's public one, its extended one, and the list of agents."""

import asyncio

import msgspec

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.cards import CardError
from a2a_gateway.cards.publish import PublishedCard, agent_url
from a2a_gateway.cards.versions import content_digest, normalize_card, undo_legacy_conversion
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.gate.call import AlsoPermits, CallContext
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import taints
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.handlers.a2a.handler import AgentHandler
from a2a_gateway.handlers.store.catalog import permitted_skills
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, GET_AGENT_CARD, STORE, AccessRequest
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import EXTENDED_CARD, LEGACY_VERSION, SEND, STREAM
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.errors import invalid_reply


class AgentCardCall:
    content = None
    streams = False
    is_read_only = True

    def __init__(self, agents: AgentHandler, revision: Revision, name: str) -> None:
        self._agents, self._revision, self._name = agents, revision, name
        self.access_requests = [AccessRequest(GET_AGENT_CARD, revision.agent_entity(name))]

    async def check(self, also_permits: AlsoPermits) -> None:
        if self._name == STORE_AGENT:
            self._card = self._agents.store_card
        else:
            self._card = (await self._agents.target(self._name, self._revision)).published

    async def perform(self, context: CallContext) -> PublishedCard:
        return self._agents.publisher.current(self._card)


async def extended_card(proxy: AgentProxy, revision: Revision, context: CallContext) -> model.Card:
    """It may differ by caller, so it is fetched for each call and is not held for approval."""
    unverified = await proxy.ask(
        EXTENDED_CARD, model.GetExtendedAgentCardRequest(), context.decision_id, context.changes
    )
    if not isinstance(unverified, model.Card):
        raise TypeError("GetExtendedAgentCard gives a card")
    route = proxy.target.route
    # A message names no skill, so a caller may use all of an agent's or none.
    sending = (AccessRequest(A2A_ACTIONS[operation.name], route.agent.entity) for operation in (SEND, STREAM))
    may_send = any(revision.permits(proxy.principal, access_request) for access_request in sending)

    def republish() -> PublishedCard:
        try:
            verified = proxy.target.signers.verify(unverified.content, proxy.agents.limits)
        except CardError:
            if route.wire.version != LEGACY_VERSION:
                raise
            verified = proxy.target.signers.verify(undo_legacy_conversion(unverified.content), proxy.agents.limits)
        card = normalize_card(verified.card)
        if content_digest(card) in proxy.target.superseded:
            raise CardError("it is a card that has been superseded")
        return proxy.agents.publisher.for_route(route, card if may_send else card | {"skills": []})

    try:
        card = msgspec.json.decode((await asyncio.to_thread(republish)).body)
    except CardError as error:
        raise invalid_reply(
            "its extended card is not a current one that a trusted key signed", f"extended card: {error}"
        ) from None
    findings = msgspec.convert(card["capabilities"]["extensions"][-1]["params"].get("findings", []), list[Finding])
    if route.agent.entry.untrusted or taints(findings, route.agent.checks):
        await proxy.agents.callers.taints.mark(proxy.principal, f"agent:{route.agent.name}", context.decision_id)
    return model.Card(card)


class AgentListCall:
    """The agents on which policy permits the caller anything. Asking takes the right to read the gateway's card."""

    content = None
    streams = False
    is_read_only = True
    access_requests = (AccessRequest(GET_AGENT_CARD, STORE),)

    def __init__(self, agents: AgentHandler, revision: Revision, principal: Principal) -> None:
        self._agents, self._revision, self._principal = agents, revision, principal

    async def check(self, also_permits: AlsoPermits) -> None:
        pass

    async def perform(self, context: CallContext) -> object:
        revision, entries = self._revision, []
        for name in sorted([*revision.agents, STORE_AGENT]):
            await let_others_run()
            entity = revision.agent_entity(name)
            permitted = [
                operation
                for operation, action in A2A_ACTIONS.items()
                if revision.permits_if_approved(context.principal, AccessRequest(action, entity))
            ]
            if name == STORE_AGENT:  # A message to it is decided on its skill.
                sending = [SEND.name, STREAM.name]
                has_skills = bool(await permitted_skills(revision, context.principal))
                permitted = sending * has_skills + [operation for operation in permitted if operation not in sending]
            if permitted:
                url = agent_url(self._agents.publisher.public_url, name)
                is_available = name == STORE_AGENT or self._agents.is_available(revision.agents[name])
                entry = {"name": name, "url": url, "cardUrl": f"{url}.well-known/agent-card.json"}
                entries.append(entry | {"available": is_available, "operations": permitted})
        return {"agents": entries}
