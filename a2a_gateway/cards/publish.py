"""The card that the gateway publishes for an agent: the agent's description, with the gateway's URL and security."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import DEFAULT_LIMITS, Card
from a2a_gateway.cards.schema import known_fields
from a2a_gateway.cards.sign import sign_card
from a2a_gateway.config.urls import checked_url, host_of
from a2a_gateway.jose.jws import sign_detached
from a2a_gateway.jose.keys import PrivateKey
from a2a_gateway.protocol.bindings import GRPC, WIRE_FORMATS
from a2a_gateway.protocol.operations import LEGACY_VERSION, VERSION

_SCHEME, _SIGN_IN_SCHEME = "gateway", "gateway-sign-in"
_SCOPES = {"read": "Read tasks and records.", "write": "Send messages, cancel tasks and write records."}
_DESCRIPTIVE = ("name", "description", "version", "defaultInputModes", "defaultOutputModes")


@dataclass(frozen=True)
class PublishedCard:
    """An Agent Card that the gateway has signed, ready to serve."""

    body: bytes
    etag: str
    signers: tuple[PrivateKey, ...]
    lists_sign_in: bool = False


def agent_url(public_url: str, name: str) -> str:
    # With the last slash: the JavaScript SDK drops a base URL's last segment without one.
    return f"{public_url}/agents/{name}/"


def publish_card(
    trusted_card: Card,
    name: str,
    public_url: str,
    keys: tuple[PrivateKey, ...],
    internal_hosts: Collection[str] = (),
    grpc_address: str | None = None,
    *,
    sign_in: bool = False,
) -> PublishedCard:
    """Build and sign the gateway's card for an agent.

    Fields are copied from an allow-list, so no interface, security scheme or vendor field is carried over. The
    capabilities are copied as they are, so they must be those that the gateway offers for this agent.
    """
    source = known_fields(trusted_card)
    capabilities = {"streaming": False, "pushNotifications": False} | source.get("capabilities", {})
    card: Card = {field: source.get(field) for field in _DESCRIPTIVE}
    card["name"] = card["name"] or name
    card["skills"] = [skill | {"securityRequirements": None} for skill in source.get("skills", [])]
    card["capabilities"] = capabilities
    card["supportsAuthenticatedExtendedCard"] = capabilities.get("extendedAgentCard")
    for link in ("documentationUrl", "iconUrl"):
        if _is_public_link(source.get(link, ""), internal_hosts):
            card[link] = source[link]
    if provider := source.get("provider"):
        is_public = _is_public_link(provider.get("url", ""), internal_hosts)
        card["provider"] = provider if is_public else provider | {"url": agent_url(public_url, name)}
    card |= _gateway_interfaces(name, public_url) | gateway_security(public_url, sign_in=sign_in)
    if grpc_address:  # It is last, so a client that has the choice takes a binding that can carry any JSON.
        grpc = {"url": grpc_address, "protocolBinding": GRPC, "protocolVersion": VERSION, "tenant": name}
        card["supportedInterfaces"].append(grpc)
    return signed_by(keys, _with_required(canonical.without_empty_values(card)))


def without_legacy_members(published: PublishedCard) -> PublishedCard:
    """Return the card with only the members of A2A 1.0, signed again, for clients that refuse unknown members."""
    return signed_by(published.signers, _with_required(known_fields(msgspec.json.decode(published.body))))


def in_version(published: PublishedCard, version: str) -> Card:
    """Return a card as an operation's result. Its caller has named a version, so only 0.3 gets the 0.3 members."""
    if version != LEGACY_VERSION:
        published = without_legacy_members(published)
    return msgspec.json.decode(published.body, type=dict)


def signed_by(keys: tuple[PrivateKey, ...], card: Card) -> PublishedCard:
    """Sign a card with every key. During a rotation a caller may have pinned any, and some SDKs stop at unknown ids."""
    card = card | {"signatures": []}
    for key in keys:
        # The size was bounded when the card came in; what the gateway adds must not push it over.
        card = sign_card(card, key, max_bytes=2**31, max_signatures=2 * len(keys))
    # The Python SDK before 1.0 checks a form of its own, and can read only a card with the 0.3 members.
    room = max(0, DEFAULT_LIMITS.card_signatures - len(card["signatures"])) if "url" in card else 0
    for key in keys[:room]:
        protected, signature = sign_detached(canonical.python_0_3_form(card | {"signatures": None}), key, "JOSE")
        card["signatures"].append({"protected": protected, "signature": signature})
    body = msgspec.json.encode(card)
    etag = f'"{hashlib.sha256(body).hexdigest()}"'
    return PublishedCard(body, etag, keys, _SIGN_IN_SCHEME in card["securitySchemes"])


def _with_required(card: Card) -> Card:
    """Add the only empty values that a published card has: 0.3 clients refuse a card that lacks these fields."""
    card = {"description": "", "version": "", "defaultInputModes": [], "defaultOutputModes": []} | card
    card["skills"] = [
        {"id": skill.get("name", ""), "name": skill.get("id", ""), "description": "", "tags": []} | skill
        for skill in card.get("skills", [])
    ]
    if "provider" in card:
        card["provider"].setdefault("organization", "")
    for extension in card["capabilities"].get("extensions", []):
        extension.setdefault("uri", "")
    return card


def _gateway_interfaces(name: str, public_url: str) -> Card:
    """Return the gateway's interfaces, in both 1.0 and 0.3 fields."""
    url = agent_url(public_url, name)
    legacy = [wire for wire in WIRE_FORMATS if wire.version == LEGACY_VERSION]
    return {
        "supportedInterfaces": [
            {"url": url, "protocolBinding": wire.binding, "protocolVersion": wire.version} for wire in WIRE_FORMATS
        ],
        "url": url,
        "preferredTransport": legacy[0].binding,
        "additionalInterfaces": [{"url": url, "transport": wire.binding} for wire in legacy],
        "protocolVersion": f"{LEGACY_VERSION}.0",
    }


def gateway_security(public_url: str, *, sign_in: bool) -> Card:
    """Return the gateway's schemes and requirements, in both 1.0 and 0.3 fields. The JavaScript SDK needs both.

    In 1.0 a scheme has one flow, so the authorization code flow is a second scheme, and an alternative requirement.
    """
    tokens = {"tokenUrl": f"{public_url}/oauth/token", "scopes": _SCOPES}
    flows: dict[str, Card] = {_SCHEME: {"clientCredentials": tokens}}
    if sign_in:
        urls = {"authorizationUrl": f"{public_url}/oauth/authorize", "refreshUrl": tokens["tokenUrl"]}
        flows[_SIGN_IN_SCHEME] = {"authorizationCode": tokens | urls | {"pkceRequired": True}}
    metadata_url = f"{public_url}/.well-known/oauth-authorization-server"
    schemes = {name: {"flows": flow, "oauth2MetadataUrl": metadata_url} for name, flow in flows.items()}
    return {
        "securitySchemes": {
            name: {"oauth2SecurityScheme": oauth, "type": "oauth2", **oauth} for name, oauth in schemes.items()
        },
        "securityRequirements": [{"schemes": {name: {"list": list(_SCOPES)}}} for name in schemes],
        "security": [{name: list(_SCOPES)} for name in schemes],
    }


def _is_public_link(url: str, internal_hosts: Collection[str]) -> bool:
    try:
        return host_of(checked_url(url)) not in internal_hosts
    except ValueError:
        return False
