"""What a trusted card says of its agent, in 1.0's terms whichever version it was written for."""

import copy
from typing import Any

from google.protobuf import json_format

from a2a_gateway.cards import forms
from a2a_gateway.cards.document import Card, CardError
from a2a_gateway.protocol.operations import LEGACY_VERSION
from a2a_gateway.text import printable


def as_current(trusted_card: Card) -> Card:
    card = dict(trusted_card)
    if not (card.get("supportedInterfaces") or card.get("supported_interfaces")) and "url" in card:
        card["supportedInterfaces"] = _legacy_interfaces(card)
    try:
        known = forms.known_fields(card)
    except forms.UNFIT as error:
        raise CardError(f"the card does not fit the A2A schema: {printable(str(error)[:300])}") from None
    if card.get("supportsAuthenticatedExtendedCard") is True:
        known.setdefault("capabilities", {}).setdefault("extendedAgentCard", True)
    return known


def before_conversion(unverified_card: Card) -> Card:
    """The 1.x SDKs sign a card in 1.0's form, and then convert it for a 0.3 call. This undoes that, if it can."""
    from a2a.client.card_resolver import parse_agent_card  # Late, as it is slow and seldom needed.

    try:
        return json_format.MessageToDict(parse_agent_card(copy.deepcopy(unverified_card)))
    except (*forms.UNFIT, AttributeError):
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
