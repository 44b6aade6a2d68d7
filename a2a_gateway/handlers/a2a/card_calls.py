"""The calls that return an agent's public card, its extended card, or the list of agents."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.cards import CardError
from a2a_gateway.cards.publish import PublishedCard, agent_url, in_version
from a2a_gateway.cards.versions import content_digest, normalize_card, undo_legacy_conversion
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.call import AlsoPermits, CallContext, ReadOnlyCall
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import taints
from a2a_gateway.handlers.a2a.agent_lookup import AgentLookup
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, GET_AGENT_CARD, STORE, AccessRequest
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import EXTENDED_CARD, LEGACY_VERSION, SEND, STREAM
from a2a_gateway.revision.permitted_skills import permitted_skills
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.errors import invalid_reply

_SENDING = [SEND.name, STREAM.name]


@dataclass(frozen=True)
class CardHandler:
    """The card handler serves the agents' public and extended cards, and the list of agents."""

    _lookup: AgentLookup
    _publisher: CardPublisher
    _store_card: PublishedCard
    _taints: TaintTracker
    _limits: Limits

    def card_call(self, revision: Revision, name: str, *, is_strict: bool) -> "AgentCardCall":
        """Return the call for a public card. A strict card has only the members of A2A 1.0."""
        as_served = self._publisher.strict if is_strict else self._publisher.current
        return AgentCardCall(self._lookup, as_served, self._store_card, revision, name)

    def list_call(self, revision: Revision) -> "AgentListCall":
        return AgentListCall(self._lookup, self._publisher.public_url, revision)

    async def extended_card(
        self, proxy: AgentProxy, revision: Revision, version: str, context: CallContext
    ) -> model.Card:
        """Fetch, verify and re-sign an extended card. It may differ by caller, so it is not cached or approved."""
        unverified = await proxy.ask(EXTENDED_CARD, model.GetExtendedAgentCardRequest(), context)
        if not isinstance(unverified, model.Card):
            raise TypeError("GetExtendedAgentCard gives a card")
        agent = proxy.agent
        # A message names no skill, so a caller may use all of an agent's skills or none.
        sending = (AccessRequest(A2A_ACTIONS[name], agent.entity) for name in _SENDING)
        may_send = any(revision.permits(proxy.principal, request) for request in sending)
        try:
            published = await asyncio.to_thread(self._republish, proxy.target, unverified, may_send)
        except CardError as error:
            problem = "its extended card is not a current one that a trusted key signed"
            raise invalid_reply(problem, f"extended card: {error}") from None
        card = await asyncio.to_thread(in_version, published, version)
        findings = msgspec.convert(card["capabilities"]["extensions"][-1]["params"].get("findings", []), list[Finding])
        if agent.entry.untrusted or taints(findings, agent.checks):
            await self._taints.mark(proxy.principal, f"agent:{agent.name}", context.decision_id)
        return model.Card(card)

    def _republish(self, target: AgentTarget, unverified: model.Card, may_send: bool) -> PublishedCard:
        try:
            verified = target.signers.verify(unverified.content, self._limits)
        except CardError:
            if target.route.wire.version != LEGACY_VERSION:
                raise
            verified = target.signers.verify(undo_legacy_conversion(unverified.content), self._limits)
        card = normalize_card(verified.card)
        if content_digest(card) in target.superseded:
            raise CardError("it is a card that has been superseded")
        return self._publisher.for_route(target.route, card if may_send else card | {"skills": []})


class AgentCardCall(ReadOnlyCall):
    """A request for an agent's public card."""

    def __init__(
        self,
        lookup: AgentLookup,
        as_served: Callable[[PublishedCard], PublishedCard],
        store_card: PublishedCard,
        revision: Revision,
        name: str,
    ) -> None:
        self._lookup, self._as_served, self._card = lookup, as_served, store_card
        self._revision, self._name = revision, name
        self.access_requests = [AccessRequest(GET_AGENT_CARD, revision.agent_entity(name))]

    async def check(self, also_permits: AlsoPermits) -> None:
        if self._name != STORE_AGENT:
            self._card = (await self._lookup.target(self._name, self._revision)).published

    async def perform(self, context: CallContext) -> PublishedCard:
        return self._as_served(self._card)


class AgentListCall(ReadOnlyCall):
    """A request for the agents on which policy permits the caller anything.

    It needs the permission to read the gateway's own card.
    """

    access_requests = (AccessRequest(GET_AGENT_CARD, STORE),)

    def __init__(self, lookup: AgentLookup, public_url: str, revision: Revision) -> None:
        self._lookup, self._public_url, self._revision = lookup, public_url, revision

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
            if name == STORE_AGENT:  # Policy decides a message to the store by its skill.
                has_skills = bool(await permitted_skills(revision, context.principal))
                permitted = _SENDING * has_skills + [operation for operation in permitted if operation not in _SENDING]
            if permitted:
                url = agent_url(self._public_url, name)
                is_available = name == STORE_AGENT or self._lookup.is_available(revision.agents[name])
                entry = {"name": name, "url": url, "cardUrl": f"{url}.well-known/agent-card.json"}
                entries.append(entry | {"available": is_available, "operations": permitted})
        return {"agents": entries}
