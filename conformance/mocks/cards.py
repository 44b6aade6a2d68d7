"""The card of one of the suite's agents, and its signatures."""

import rfc8785

from conformance.kit.answer import Json
from conformance.kit.jose import Key

EXTENDED_SKILL = "for-callers-only"


def plain_card(name: str, url: str, description: str) -> Json:
    """It has no empty or unknown member, so every canonical form of it is the same."""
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
    return rfc8785.dumps({name: member for name, member in card.items() if name != "signatures"})


def detached(compact: str) -> Json:
    protected, _, signature = compact.split(".")
    return {"protected": protected, "signature": signature}


def signature(card: Json, key: Key, **header: object) -> Json:
    return detached(key.sign(canonical(card), {"typ": "JOSE"} | header))


def signed(card: Json, key: Key, **header: object) -> Json:
    return card | {"signatures": [signature(card, key, **header)]}
