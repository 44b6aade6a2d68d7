"""From a registered agent and its card to a route: where calls go, and what the agent can do."""

import json
from dataclasses import dataclass
from typing import Any

from a2a_gateway.cards import CardError, PublicKey, VerifiedCard, forms, verify_card
from a2a_gateway.cards.verify import verify_digest
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.config.urls import bracketed, checked_url, host_of, origin
from a2a_gateway.policy.vocabulary import Entity, agent_entity
from a2a_gateway.protocol.operations import VERSION, is_supported_version
from a2a_gateway.text import printable, quoted


@dataclass(frozen=True)
class Agent:
    """An entry of trust.toml with the keys pinned for it."""

    name: str
    entry: AgentEntry
    keys: tuple[PublicKey, ...] = ()

    @property
    def entity(self) -> Entity:
        return agent_entity(self.name, signed=self.entry.vouched_digest is None)


@dataclass(frozen=True)
class Route:
    agent: Agent
    card: VerifiedCard
    url: str
    tenant: str
    streams: bool
    extensions: frozenset[str]
    internal_hosts: frozenset[str]
    """Names for the agent that callers must not learn."""

    @property
    def names_own_host(self) -> bool:
        """Whether text that is republished as it was signed has a link to the agent's host."""
        card = self.card.card
        text = json.dumps([card.get(field) for field in ("name", "description", "skills", "capabilities")]).lower()
        return any(f"://{bracketed(host)}" in text for host in self.internal_hosts)


def admit(agent: Agent, served_card: bytes, limits: Limits) -> Route:
    """Raises CardError with what the admin should know."""
    entry = agent.entry
    if entry.vouched_digest:
        verified = verify_digest(served_card, entry.vouched_digest, limits.card_bytes)
    else:
        verified = verify_card(
            served_card, agent.keys, max_bytes=limits.card_bytes, max_signatures=limits.card_signatures
        )
    try:
        card = forms.known_fields(verified.card)
    except forms.UNFIT as error:
        raise CardError(f"the card does not fit the A2A schema: {printable(str(error)[:300])}") from None
    interface = _choose_interface(agent, card)
    url = entry.call_url or interface["url"]
    declared = [other.get("url", "") for other in card["supportedInterfaces"]]
    capabilities = card.get("capabilities", {})
    return Route(
        agent,
        verified,
        url,
        tenant=interface.get("tenant", ""),
        streams=capabilities.get("streaming", False),
        extensions=frozenset(extension.get("uri", "") for extension in capabilities.get("extensions", [])),
        internal_hosts=frozenset(host_of(link) for link in (entry.url, url, *declared) if _origin_of(link)),
    )


def _choose_interface(agent: Agent, card: dict[str, Any]) -> dict[str, Any]:
    usable: list[dict[str, Any]] = [
        interface
        for interface in card.get("supportedInterfaces", [])
        if interface.get("protocolBinding") == "JSONRPC" and is_supported_version(interface.get("protocolVersion", ""))
    ]
    if not usable:
        raise CardError(f"the trusted part of the card lists no JSONRPC interface for A2A {VERSION}")
    registered = origin(agent.entry.url)
    for interface in usable:
        if _origin_of(interface.get("url", "")) == registered:
            return interface
    if agent.entry.call_url:
        return usable[0]
    # A signer vouches for an agent. That is no licence to aim the gateway at any host it can reach.
    raise CardError(
        f"the card sends calls to {quoted(usable[0].get('url', ''), 200)}, which is not on the registered "
        f"origin {registered}. Say where calls should go: pass --call-url URL to `agent add`, "
        f'or set call_url = "URL" under [agents.{agent.name}] in policy/trust.toml'
    )


def _origin_of(url: str) -> str | None:
    try:
        return origin(checked_url(url))
    except ValueError:
        return None
