"""Converting cards between A2A 0.3 and 1.0."""

import re
from typing import Any

from a2a_gateway._lib.text import printable
from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import DEFAULT_LIMITS, Card, CardError, require_short_paths
from a2a_gateway.cards.repair import repair_card
from a2a_gateway.cards.schema import known_fields
from a2a_gateway.cards.verify import digest_of_payload
from a2a_gateway.protocol.operations import LEGACY_VERSION

_UNORDERED = ("tags", "examples", "inputModes", "outputModes", "defaultInputModes", "defaultOutputModes")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_SCHEME_FIELDS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}


def normalize_card(trusted_card: Card) -> Card:
    """Return a trusted card in A2A 1.0's form, whichever version it was written for."""
    card, is_legacy = _with_interfaces(trusted_card)
    card, _ = repair_card(card)
    try:
        known = known_fields(card)
    except canonical.SCHEMA_ERRORS as error:
        raise CardError(f"the card does not fit the A2A schema: {printable(str(error)[:300])}") from None
    if is_legacy and card.get("supportsAuthenticatedExtendedCard") is True:
        known.setdefault("capabilities", {}).setdefault("extendedAgentCard", True)
    return canonical.without_empty_values(known)  # type: ignore[no-any-return]


def _with_interfaces(card: Card) -> tuple[Card, bool]:
    """Return the card with its interfaces under `supportedInterfaces`, and whether they came from 0.3's fields."""
    listed = card.get("supportedInterfaces") or card.get("supported_interfaces")
    interfaces = [each for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, dict)]
    if any(each.get("protocolBinding") or each.get("protocol_binding") for each in interfaces):
        return card, False
    # The drafts of 1.0 called the binding `transport`, and 0.3 made JSON-RPC the default.
    drafted = [each | {"protocolBinding": each.get("transport") or "JSONRPC"} for each in interfaces if each.get("url")]
    is_legacy = not drafted and "url" in card
    rest = {name: member for name, member in card.items() if name != "supported_interfaces"}
    return rest | {"supportedInterfaces": _legacy_interfaces(card) if is_legacy else drafted}, is_legacy


def is_equivalent(first: Card, second: Card) -> bool:
    """Return whether two normalized cards differ only as a restart may make them: in lists' order or skills' UUIDs."""
    return _stable_form(first) == _stable_form(second)


def _stable_form(card: Card) -> bytes:
    def ordered(message: Card) -> Card:
        return message | {name: sorted(message[name]) for name in _UNORDERED if name in message}

    skills = [ordered(skill) | {"id": _UUID.sub("", skill.get("id", ""))} for skill in card.get("skills", [])]
    return canonical.raw_form(ordered(card) | {"skills": sorted(skills, key=canonical.raw_form)})


def content_digest(description: Card) -> str:
    """Return the digest of a normalized card, which is all that the gateway acts on. Approvals use this digest.

    One signed card verifies in several forms, so a payload's digest would let a superseded card come back as a new one.
    """
    return digest_of_payload(canonical.raw_form(description))


def undo_legacy_conversion(unverified_card: Card) -> Card:
    """Restore a card that a 1.x SDK signed in 1.0's form and then converted for a 0.3 call, if that is possible."""
    try:
        require_short_paths(unverified_card, DEFAULT_LIMITS.card_bytes)
        card = _with_requirements(unverified_card)
        if card.get("url"):
            card.setdefault("supportedInterfaces", _legacy_interfaces({"protocolVersion": "0.3.0"} | card))
        card["skills"] = [_with_requirements(skill) for skill in card.get("skills", [])]
        card["securitySchemes"] = {name: _scheme(each) for name, each in (card.get("securitySchemes") or {}).items()}
        if card.get("supportsAuthenticatedExtendedCard"):
            card["capabilities"] = {"extendedAgentCard": True} | card.get("capabilities", {})
        return known_fields(card)
    except (*canonical.SCHEMA_ERRORS, AttributeError, CardError):
        return unverified_card


def _with_requirements(card_or_skill: Card) -> Card:
    requirements = [
        {"schemes": {name: {"list": scopes} for name, scopes in requirement.items()}}
        for requirement in card_or_skill.get("security") or []
    ]
    return {"securityRequirements": requirements} | card_or_skill


def _scheme(legacy: Card) -> Card:
    field = _SCHEME_FIELDS.get(legacy.get("type", ""))
    return {field: {"location": legacy.get("in")} | legacy} if field else legacy


def _legacy_interfaces(card: Card) -> list[dict[str, Any]]:
    """Return a 0.3 card's interfaces, with 0.3's defaults filled in. Its SDK leaves them out of what it signs."""
    others = card.get("additionalInterfaces")
    first = {"url": card["url"], "transport": card.get("preferredTransport") or "JSONRPC"}
    version = card.get("protocolVersion") or LEGACY_VERSION
    return [
        {"url": interface.get("url"), "protocolBinding": interface.get("transport"), "protocolVersion": version}
        for interface in [first, *(others if isinstance(others, list) else [])]
        if isinstance(interface, dict)
    ]
