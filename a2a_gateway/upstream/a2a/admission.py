"""From a registered agent and its card to a route: where calls go, and what the agent can do."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from a2a_gateway._lib.text import quoted
from a2a_gateway.cards import CardError, PublicKey, VerifiedCard
from a2a_gateway.cards.document import Card
from a2a_gateway.cards.verify import verify_digest
from a2a_gateway.cards.versions import content_digest, normalize_card
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.config.urls import bracketed, checked_url, host_of, origin
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin import OriginLabel, TrustLevel
from a2a_gateway.policy.vocabulary import CedarEntity, agent_entity
from a2a_gateway.protocol.bindings import WIRE_FORMATS, A2aWireFormat
from a2a_gateway.protocol.operations import major_minor
from a2a_gateway.upstream.a2a.signers import CardSignerKeys

_NEVER_SHOWN = ("supportedInterfaces", "securitySchemes", "url", "additionalInterfaces")


@dataclass(frozen=True)
class RegisteredAgent:
    """An entry of trust.toml with the keys pinned for it."""

    name: str
    entry: AgentEntry
    keys: tuple[PublicKey, ...] = ()
    checks: Checks = field(default_factory=Checks)
    client_uid: str = ""
    """Of the client that it makes its own calls as."""

    @cached_property
    def entity(self) -> CedarEntity:
        return agent_entity(self.name, signed=self.entry.vouched_digest is None, sensitive=self.entry.sensitive)

    @cached_property
    def reply_checks(self) -> Checks:
        return self.checks.for_agent_replies

    def origin(self, signer: str | None, findings: Sequence[Finding], decision_id: str | None) -> OriginLabel:
        trust: TrustLevel = (
            "untrusted" if self.entry.untrusted else "vouched" if self.entry.vouched_digest else "verified"
        )
        return OriginLabel(str(self.entity), signer, trust, tuple(findings), decision_id)


@dataclass(frozen=True)
class AgentRoute:
    agent: RegisteredAgent
    card: VerifiedCard
    description: Card
    """The trusted card in 1.0's terms."""
    url: str
    wire: A2aWireFormat
    tenant: str
    internal_hosts: frozenset[str]
    """Names for the agent that callers must not learn."""
    signer_names: tuple[str, ...]
    shown: Card
    """The description as the guard lets it through."""
    findings: tuple[Finding, ...]

    @cached_property
    def input_types(self) -> list[str]:
        return self._media_types("Input")

    @cached_property
    def output_types(self) -> list[str]:
        return self._media_types("Output")

    def _media_types(self, direction: Literal["Input", "Output"]) -> list[str]:
        skills = (
            mode for skill in self.description.get("skills", []) for mode in skill.get(f"{direction.lower()}Modes", [])
        )
        return [*self.description.get(f"default{direction}Modes", []), *skills]

    @cached_property
    def content_digest(self) -> str:
        return content_digest(self.description)

    @cached_property
    def capabilities(self) -> dict[str, Any]:
        declared = dict(self.shown.get("capabilities", {}))
        if self.agent.entry.vouched_digest:  # There is no key to verify an extended card with.
            declared.pop("extendedAgentCard", None)
        return declared

    @cached_property
    def extensions(self) -> dict[str, bool]:
        """Whether each is required."""
        return {each.get("uri", ""): each.get("required", False) for each in self.capabilities.get("extensions", [])}

    @property
    def names_own_host(self) -> bool:
        """Whether text that is republished as it was signed has a link to the agent's host."""
        card = self.card.card
        text = json.dumps([card.get(name) for name in ("name", "description", "skills", "capabilities")]).lower()
        return any(f"://{bracketed(host)}" in text for host in self.internal_hosts)


def admit_agent(agent: RegisteredAgent, served_card: bytes, signers: CardSignerKeys, limits: Limits) -> AgentRoute:
    """Raises CardError with what the admin should know."""
    entry = agent.entry
    signer: tuple[str, ...] = ()
    if entry.vouched_digest:
        verified = verify_digest(served_card, entry.vouched_digest, limits.card_bytes)
    else:
        verified = signers.verify(served_card, limits)
        signer = (*signers.signer_of(served_card, verified, limits).names, verified.kid or "")
    card = normalize_card(verified.card)
    interface = _choose_interface(agent, card)
    url = entry.call_url or interface["url"]
    hosts = hosts_of([entry.url, url, *urls_in(card)])
    shown = inspect_card(card, agent, hosts)
    return AgentRoute(
        agent, verified, card, url, _wire_of(interface), interface.get("tenant", ""), hosts, signer, *shown
    )


def inspect_card(card: Card, agent: RegisteredAgent, hosts: Collection[str]) -> tuple[Card, tuple[Finding, ...]]:
    """Its interfaces and security are never shown, so what is in them is no finding."""
    inspection = ContentInspection(agent.reply_checks, hosts)
    try:
        shown = inspection.value({name: member for name, member in card.items() if name not in _NEVER_SHOWN})
    except Blocked as blocked:
        raise CardError(f"the guard blocks the card: {blocked}") from None
    return card | shown, tuple(inspection.findings)


def urls_in(card: Card) -> list[str]:
    return [interface.get("url", "") for interface in card.get("supportedInterfaces", [])]


def hosts_of(urls: Iterable[str]) -> frozenset[str]:
    return frozenset(host_of(url) for url in urls if _origin_of(url))


def _wire_of(interface: dict[str, Any]) -> A2aWireFormat:
    return A2aWireFormat(interface.get("protocolBinding", ""), major_minor(interface.get("protocolVersion", "")))


def _choose_interface(agent: RegisteredAgent, card: Card) -> dict[str, Any]:
    registered = origin(agent.entry.url)

    def is_elsewhere(interface: dict[str, Any]) -> bool:
        return _origin_of(interface.get("url", "")) != registered

    usable: list[dict[str, Any]] = [
        each for each in card.get("supportedInterfaces", []) if _wire_of(each) in WIRE_FORMATS
    ]
    usable.sort(key=lambda interface: (WIRE_FORMATS.index(_wire_of(interface)), is_elsewhere(interface)))
    if not usable:
        raise CardError("the trusted part of the card lists no JSONRPC or HTTP+JSON interface for A2A 1.0 or 0.3")
    for interface in usable:
        if agent.entry.call_url or not is_elsewhere(interface):
            return interface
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
