"""These functions build and sign the Agent Card of a mock agent."""

import rfc8785

from conformance.protocol.jose import SigningKey
from conformance.protocol.json_values import Json

EXTENDED_SKILL = "for-callers-only"


def plain_card(name: str, url: str, description: str) -> Json:
    """Return an unsigned card. It has no empty or unknown member, so all its canonical forms are the same."""
    return {
        "name": name,
        "description": description,
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True, "pushNotifications": True, "extendedAgentCard": True},
        "defaultInputModes": ["text/plain", "application/json"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [skill("echo")],
    }


def skill(name: str) -> Json:
    return {"id": name, "name": name, "description": "Says it back.", "tags": ["conformance"]}


def canonical(card: Json) -> bytes:
    """Return the bytes that a card's signature covers."""
    return rfc8785.dumps({name: member for name, member in card.items() if name != "signatures"})


def detached(compact: str) -> Json:
    """Convert a compact JWS to an entry of a card's `signatures`."""
    protected, _, signature = compact.split(".")
    return {"protected": protected, "signature": signature}


def signature(card: Json, key: SigningKey, **header: object) -> Json:
    return detached(key.sign(canonical(card), {"typ": "JOSE"} | header))


def signed(card: Json, key: SigningKey, **header: object) -> Json:
    return card | {"signatures": [signature(card, key, **header)]}
