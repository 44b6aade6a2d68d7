"""Admission turns a registered agent and its card into a route: where calls go, and what the agent can do."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from a2a_gateway._lib.extras import require_extra
from a2a_gateway._lib.text import quoted
from a2a_gateway.cards import CardError, PublicKey, VerifiedCard
from a2a_gateway.cards.document import Card
from a2a_gateway.cards.interfaces import binding_named, resolve_url, version_named
from a2a_gateway.cards.repair import repair_card
from a2a_gateway.cards.verify import whole_card
from a2a_gateway.cards.versions import content_digest, normalize_card
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.config.urls import bracketed, checked_url, host_of, origin
from a2a_gateway.errors import GatewayError
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import OriginLabel, TrustLevel
from a2a_gateway.policy.vocabulary import CedarEntity, agent_entity
from a2a_gateway.protocol.bindings import GRPC, GRPC_FORMATS, WIRE_FORMATS, A2aWireFormat
from a2a_gateway.protocol.operations import VERSION, A2aOperation, major_minor
from a2a_gateway.upstream.a2a.grpc_address import GrpcUrlNeeded, grpc_url_in, proposed_grpc_url
from a2a_gateway.upstream.a2a.signers import CardSignerKeys

_NEVER_SHOWN = ("supportedInterfaces", "securitySchemes", "url", "additionalInterfaces")


@dataclass(frozen=True)
class RegisteredAgent:
    """A registered agent is an agent's entry in trust.toml, with its pinned keys and guard settings."""

    name: str
    entry: AgentEntry
    keys: tuple[PublicKey, ...] = ()
    checks: Checks = field(default_factory=Checks)
    client_uid: str = ""
    """The uid of the client that the agent authenticates as when it makes calls of its own."""

    @cached_property
    def entity(self) -> CedarEntity:
        return agent_entity(self.name, signed=self.entry.vouched_digest is None, sensitive=self.entry.sensitive)

    @cached_property
    def lock_names(self) -> tuple[str, str]:
        return f"agent:{self.name}", f"agent:{self.entry.uid}"

    @cached_property
    def reply_checks(self) -> Checks:
        return self.checks.for_agent_replies

    def origin(self, signer: str | None, findings: Sequence[Finding], decision_id: str | None) -> OriginLabel:
        """Return the origin label for content from this agent."""
        entry = self.entry
        trust: TrustLevel = "untrusted" if entry.untrusted else "vouched" if entry.vouched_digest else "verified"
        return OriginLabel(str(self.entity), signer, trust, tuple(findings), decision_id)


@dataclass(frozen=True)
class AgentRoute:
    """An agent route is the URL, binding and capabilities that the gateway takes from an agent's verified card."""

    agent: RegisteredAgent
    served: bytes
    """The card as it was served, which is what an approval stores."""
    card: VerifiedCard
    description: Card
    """The trusted part of the card, in A2A 1.0's form."""
    url: str
    wire: A2aWireFormat
    tenant: str
    internal_hosts: frozenset[str]
    """The agent's host names, which callers must not learn."""
    signer_names: tuple[str, ...]
    shown: Card
    """The description after the guard has redacted it."""
    findings: tuple[Finding, ...]

    @cached_property
    def offers(self) -> dict[A2aOperation, bool]:
        """Whether the agent really serves an operation, for those that a blocking send has tried on this route."""
        return {}

    @cached_property
    def input_types(self) -> list[str]:
        return self._media_types("Input")

    @cached_property
    def output_types(self) -> list[str]:
        return self._media_types("Output")

    def _media_types(self, direction: Literal["Input", "Output"]) -> list[str]:
        card, key = self.description, f"{direction.lower()}Modes"
        of_skills = (mode for skill in card.get("skills", []) for mode in skill.get(key, []))
        return [*card.get(f"default{direction}Modes", []), *of_skills]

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
        """Whether each declared extension is required, by its URI."""
        return {each.get("uri", ""): each.get("required", False) for each in self.capabilities.get("extensions", [])}

    @cached_property
    def unreadable(self) -> list[str]:
        """JSON pointers to the trusted values that have the wrong type, and are ignored."""
        return repair_card(self.card.card)[1]

    @property
    def names_own_host(self) -> bool:
        """Whether the text that the gateway republishes unchanged has a link to the agent's host."""
        card = self.card.card
        text = json.dumps([card.get(name) for name in ("name", "description", "skills", "capabilities")]).lower()
        return any(f"://{bracketed(host)}" in text for host in self.internal_hosts)


def admit_agent(agent: RegisteredAgent, served_card: bytes, signers: CardSignerKeys, limits: Limits) -> AgentRoute:
    """Verify a card and build the agent's route from it. Raises CardError, with a message for the admin.

    An unsigned card has nothing to verify. Only `evaluate_card`, which knows what is approved, may activate a route.
    """
    entry = agent.entry
    signer: tuple[str, ...] = ()
    if entry.vouched_digest:
        verified = whole_card(served_card, limits.card_bytes)
    else:
        verified = signers.verify(served_card, limits)
        signer = (*signers.signer_of(served_card, verified, limits).names, verified.kid or "")
    card = normalize_card(verified.card)
    listed = _interfaces_as_meant(agent, card)
    interface = _choose_grpc_interface(entry.grpc_url, listed) if entry.grpc_url else _choose_interface(agent, listed)
    url = entry.grpc_url or entry.call_url or interface["url"]
    hosts = hosts_of([entry.url, url, *urls_in(card)])
    wire, tenant = _wire_of(interface), interface.get("tenant", "")
    shown, findings = inspect_card(card, agent, hosts)
    return AgentRoute(agent, served_card, verified, card, url, wire, tenant, hosts, signer, shown, findings)


def inspect_card(card: Card, agent: RegisteredAgent, hosts: Collection[str]) -> tuple[Card, tuple[Finding, ...]]:
    """Run the guard on a card. Its interfaces and security schemes are never shown, so they are not inspected."""
    inspection = ContentInspection(agent.reply_checks, hosts)
    try:
        shown = inspection.clean_json({name: member for name, member in card.items() if name not in _NEVER_SHOWN})
    except Blocked as blocked:
        raise CardError(f"the guard blocks the card: {blocked}") from None
    return card | shown, tuple(inspection.findings)


def urls_in(card: Card) -> list[str]:
    """Return the URLs of a card's interfaces, with each gRPC address in the form of a URL."""
    listed = [(each.get("url", ""), each.get("protocolBinding", "")) for each in card.get("supportedInterfaces", [])]
    return [(grpc_url_in(url, "https:") or url) if binding_named(binding) == GRPC else url for url, binding in listed]


def hosts_of(urls: Iterable[str]) -> frozenset[str]:
    return frozenset(host_of(url) for url in urls if _origin_of(url))


def _wire_of(interface: dict[str, Any]) -> A2aWireFormat:
    return A2aWireFormat(interface.get("protocolBinding", ""), major_minor(interface.get("protocolVersion", "")))


def _interfaces_as_meant(agent: RegisteredAgent, card: Card) -> list[dict[str, Any]]:
    """Return the card's interfaces with standard names and resolved URLs. `is_inferred` marks those that differ."""
    entry, interfaces = agent.entry, []
    for listed in card.get("supportedInterfaces", []):
        url, binding = listed.get("url", ""), binding_named(listed.get("protocolBinding", ""))
        meant = listed | {
            "url": url if entry.call_url or binding == GRPC else resolve_url(url, entry.card_url or entry.url),
            "protocolBinding": binding,
            # As the official clients do. The 0.3 that an SDK then adds at the top of the card is only its default.
            "protocolVersion": version_named(listed.get("protocolVersion") or VERSION),
        }
        interfaces.append(meant | {"is_inferred": (meant["url"], _wire_of(meant)) != (url, _wire_of(listed))})
    return interfaces


def _choose_interface(agent: RegisteredAgent, listed: list[dict[str, Any]]) -> dict[str, Any]:
    registered = origin(agent.entry.url)

    def is_elsewhere(interface: dict[str, Any]) -> bool:
        return _origin_of(interface.get("url", "")) != registered

    usable = [interface for interface in listed if _wire_of(interface) in WIRE_FORMATS]
    usable.sort(key=lambda each: (each["is_inferred"], WIRE_FORMATS.index(_wire_of(each)), is_elsewhere(each)))
    for interface in usable:
        if agent.entry.call_url or not is_elsewhere(interface):
            return interface
    addresses = [interface["url"] for interface in _grpc_interfaces(listed)]
    proposed = next(filter(None, (proposed_grpc_url(address, agent.entry.url) for address in addresses)), None)
    if addresses and (proposed or not usable):
        url = agent.entry.call_url or proposed or "https://HOST:PORT"
        raise GrpcUrlNeeded(
            f"the card sends calls over gRPC to {quoted(addresses[0], 200)}. Say where they should go: pass "
            f'--grpc-url {url} to `agent add`, or set grpc_url = "{url}" under [agents.{agent.name}] in '
            "policy/trust.toml",
            agent.entry.call_url or proposed,
        )
    if not usable:
        others = ", ".join(quoted(str(_wire_of(each))) for each in listed[:5])
        problem = "the trusted part of the card lists no JSONRPC, HTTP+JSON or GRPC interface for A2A 1.x or 0.x"
        raise CardError(problem + (others and f", only {others}"))
    # A signer vouches for an agent. That does not entitle it to aim the gateway at any reachable host.
    raise CardError(
        f"the card sends calls to {quoted(usable[0].get('url', ''), 200)}, which is not on the registered "
        f"origin {registered}. Say where calls should go: pass --call-url URL to `agent add`, "
        f'or set call_url = "URL" under [agents.{agent.name}] in policy/trust.toml'
    )


def _grpc_interfaces(listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [interface for wire in GRPC_FORMATS for interface in listed if _wire_of(interface) == wire]


def _choose_grpc_interface(grpc_url: str, listed: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the interface that gives the version and the tenant. Calls go to `grpc_url`, whatever the card says."""
    if not (usable := _grpc_interfaces(listed)):
        raise CardError("its entry has a grpc_url, but the card lists no GRPC interface for A2A 1.x or 0.x")
    try:
        require_extra("grpc", "an agent that speaks gRPC")
    except GatewayError as error:
        raise CardError(str(error)) from None
    return min(usable, key=lambda interface: grpc_url_in(interface["url"], grpc_url) != origin(grpc_url))


def _origin_of(url: str) -> str | None:
    try:
        return origin(checked_url(url))
    except ValueError:
        return None
