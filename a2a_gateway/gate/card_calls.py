"""Cards: an agent's public one, its extended one, and the list of agents."""

import asyncio

import msgspec

from a2a_gateway.cards import CardError
from a2a_gateway.cards.interfaces import as_current, before_conversion, content_digest
from a2a_gateway.cards.publish import PublishedCard, agent_url
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.gate.agents import Agents
from a2a_gateway.gate.call import AlsoPermits, Permit
from a2a_gateway.gate.catalog import permitted_skills
from a2a_gateway.gate.line import Line
from a2a_gateway.gate.revision import Revision
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import taints
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, GET_AGENT_CARD, STORE, Demand
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import EXTENDED_CARD, LEGACY_VERSION, SEND, STREAM
from a2a_gateway.shares import let_others_run
from a2a_gateway.upstream.agent_errors import invalid_reply


class CardRead:
    content = None
    streams = False
    is_read_only = True

    def __init__(self, agents: Agents, revision: Revision, name: str) -> None:
        self._agents, self._revision, self._name = agents, revision, name
        self.demands = [Demand(GET_AGENT_CARD, revision.agent_entity(name))]

    async def check(self, also_permits: AlsoPermits) -> None:
        if self._name == STORE_AGENT:
            self._card = self._agents.store_card
        else:
            self._card = (await self._agents.link(self._name, self._revision)).published

    async def perform(self, permit: Permit) -> PublishedCard:
        return self._agents.publisher.current(self._card)


async def extended_card(line: Line, revision: Revision, permit: Permit) -> model.Card:
    """It may differ by caller, so it is fetched for each call and is not held for approval."""
    unverified = await line.ask(EXTENDED_CARD, model.GetExtendedAgentCardRequest(), permit.decision_id, permit.changes)
    if not isinstance(unverified, model.Card):
        raise TypeError("GetExtendedAgentCard gives a card")
    route = line.link.route
    # A message names no skill, so a caller may use all of an agent's or none.
    sending = (Demand(A2A_ACTIONS[operation.name], route.agent.entity) for operation in (SEND, STREAM))
    may_send = any(revision.permits(line.principal, demand) for demand in sending)

    def republish() -> PublishedCard:
        try:
            verified = line.link.signers.verify(unverified.content, line.agents.limits)
        except CardError:
            if route.wire.version != LEGACY_VERSION:
                raise
            verified = line.link.signers.verify(before_conversion(unverified.content), line.agents.limits)
        card = as_current(verified.card)
        if content_digest(card) in line.link.superseded:
            raise CardError("it is a card that has been superseded")
        return line.agents.publisher.for_route(route, card if may_send else card | {"skills": []})

    try:
        card = msgspec.json.decode((await asyncio.to_thread(republish)).body)
    except CardError as error:
        raise invalid_reply(
            "its extended card is not a current one that a trusted key signed", f"extended card: {error}"
        ) from None
    findings = msgspec.convert(card["capabilities"]["extensions"][-1]["params"].get("findings", []), list[Finding])
    if route.agent.entry.untrusted or taints(findings, route.agent.checks):
        await line.agents.callers.taints.mark(line.principal, f"agent:{route.agent.name}", permit.decision_id)
    return model.Card(card)


class Listing:
    """The agents on which policy permits the caller anything. Asking takes the right to read the gateway's card."""

    content = None
    streams = False
    is_read_only = True
    demands = (Demand(GET_AGENT_CARD, STORE),)

    def __init__(self, agents: Agents, revision: Revision, principal: Principal) -> None:
        self._agents, self._revision, self._principal = agents, revision, principal

    async def check(self, also_permits: AlsoPermits) -> None:
        pass

    async def perform(self, permit: Permit) -> object:
        revision, entries = self._revision, []
        for name in sorted([*revision.agents, STORE_AGENT]):
            await let_others_run()
            entity = revision.agent_entity(name)
            permitted = [
                operation
                for operation, action in A2A_ACTIONS.items()
                if revision.permits_if_approved(permit.principal, Demand(action, entity))
            ]
            if name == STORE_AGENT:  # A message to it is decided on its skill.
                sending = [SEND.name, STREAM.name]
                has_skills = bool(await permitted_skills(revision, permit.principal))
                permitted = sending * has_skills + [operation for operation in permitted if operation not in sending]
            if permitted:
                url = agent_url(self._agents.publisher.public_url, name)
                is_available = name == STORE_AGENT or self._agents.is_available(revision.agents[name])
                entry = {"name": name, "url": url, "cardUrl": f"{url}.well-known/agent-card.json"}
                entries.append(entry | {"available": is_available, "operations": permitted})
        return {"agents": entries}
