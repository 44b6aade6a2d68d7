"""What a trusted card says of its agent, in 1.0's terms whichever version it was written for."""

import copy
from typing import Any

from google.protobuf import json_format

from a2a_gateway._lib.text import printable
from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import DEFAULT_LIMITS, Card, CardError, require_short_paths
from a2a_gateway.cards.verify import digest_of_payload
from a2a_gateway.protocol.operations import LEGACY_VERSION


def normalize_card(trusted_card: Card) -> Card:
    card = dict(trusted_card)
    is_legacy = not (card.get("supportedInterfaces") or card.get("supported_interfaces")) and "url" in card
    if is_legacy:
        card["supportedInterfaces"] = _legacy_interfaces(card)
    try:
        known = canonical.known_fields(card)
    except canonical.SCHEMA_ERRORS as error:
        raise CardError(f"the card does not fit the A2A schema: {printable(str(error)[:300])}") from None
    if is_legacy and card.get("supportsAuthenticatedExtendedCard") is True:
        known.setdefault("capabilities", {}).setdefault("extendedAgentCard", True)
    return canonical.without_empty_values(known)  # type: ignore[no-any-return]


def content_digest(description: Card) -> str:
    """Of what `as_current` gives, which is all that the gateway acts on.

    It is what approvals go by. One signed card verifies in several forms, so a payload's digest would let a
    superseded card come back as another.
    """
    return digest_of_payload(canonical.raw_form(description))


def undo_legacy_conversion(unverified_card: Card) -> Card:
    """The 1.x SDKs sign a card in 1.0's form, and then convert it for a 0.3 call. This undoes that, if it can."""
    from a2a.client.card_resolver import parse_agent_card  # Late, as it is slow and seldom needed.

    try:
        require_short_paths(unverified_card, DEFAULT_LIMITS.card_bytes)
        return json_format.MessageToDict(parse_agent_card(copy.deepcopy(unverified_card)))
    except (*canonical.SCHEMA_ERRORS, AttributeError, CardError):
        return unverified_card


def _legacy_interfaces(card: Card) -> list[dict[str, Any]]:
    """With 0.3's defaults, which its SDK leaves out of what it signs."""
    others = card.get("additionalInterfaces")
    first = {"url": card["url"], "transport": card.get("preferredTransport") or "JSONRPC"}
    version = card.get("protocolVersion") or LEGACY_VERSION
    return [
        {"url": interface.get("url"), "protocolBinding": interface.get("transport"), "protocolVersion": version}
        for interface in [first, *(others if isinstance(others, list) else [])]
        if isinstance(interface, dict)
    ]
