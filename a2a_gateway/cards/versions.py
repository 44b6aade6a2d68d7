"""Converting cards between A2A 0.3 and 1.0."""

from typing import Any

from a2a_gateway._lib.text import printable
from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import DEFAULT_LIMITS, Card, CardError, require_short_paths
from a2a_gateway.cards.schema import known_fields
from a2a_gateway.cards.verify import digest_of_payload
from a2a_gateway.protocol.operations import LEGACY_VERSION

_SCHEME_FIELDS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}


def normalize_card(trusted_card: Card) -> Card:
    """Return a trusted card in A2A 1.0's form, whichever version it was written for."""
    card = dict(trusted_card)
    is_legacy = not (card.get("supportedInterfaces") or card.get("supported_interfaces")) and "url" in card
    if is_legacy:
        card["supportedInterfaces"] = _legacy_interfaces(card)
    try:
        known = known_fields(card)
    except canonical.SCHEMA_ERRORS as error:
        raise CardError(f"the card does not fit the A2A schema: {printable(str(error)[:300])}") from None
    if is_legacy and card.get("supportsAuthenticatedExtendedCard") is True:
        known.setdefault("capabilities", {}).setdefault("extendedAgentCard", True)
    return canonical.without_empty_values(known)  # type: ignore[no-any-return]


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
