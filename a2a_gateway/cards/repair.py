"""Repairing the types of a trusted card's fields, so that a hand-written card fits the A2A schema.

A card that already fits must read the same afterwards, because stored approvals name it by a digest of that reading.
"""

import json
from typing import Any

from a2a_gateway.cards.document import Card
from a2a_gateway.cards.schema import JSON_NAMES, MESSAGES, CardField, known_fields

# These decide where a call goes and what it must carry, so a wrong type is left for the schema to refuse.
_NEVER_DROPPED = {"AgentInterface": ("url", "protocolBinding", "tenant"), "AgentExtension": ("uri", "required")}
# The gateway takes credentials from trust.toml and publishes its own schemes, so these are not worth repairing.
_UNUSED = ("securitySchemes", "securityRequirements")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def repair_card(card: Card) -> tuple[Card, list[str]]:
    """Return the card with each field in its proper type, and JSON pointers to the values that had to be dropped."""
    dropped: list[str] = []
    return _message(card, "AgentCard", "", dropped), dropped


def _message(served: Card, message: str, pointer: str, dropped: list[str]) -> Card:
    repaired = dict(served)
    for spelling, value in served.items():
        name = JSON_NAMES[message].get(spelling)
        if name is None or value is None:
            continue
        field, place = MESSAGES[message][name], f"{pointer}/{spelling}"
        if name in _UNUSED:
            repaired[spelling] = value if _fits({name: value}) else None
        elif name in _NEVER_DROPPED.get(message, ()):
            repaired[spelling] = _BOOLEANS.get(str(value).lower(), value) if field.type == "bool" else value
        elif field.shape == "list":
            items = enumerate(_as_list(value, field))
            read = (_value(item, field, f"{place}/{index}", dropped) for index, item in items if item is not None)
            repaired[spelling] = [item for item in read if item is not None]
        else:
            repaired[spelling] = _value(value, field, place, dropped)
    return repaired


def _as_list(value: Any, field: CardField) -> list[Any]:
    if field.type == "AgentSkill" and isinstance(value, dict) and all(isinstance(v, dict) for v in value.values()):
        return [{"id": key} | skill for key, skill in value.items()]
    return value if isinstance(value, list) else [value]


def _value(value: Any, field: CardField, pointer: str, dropped: list[str]) -> Any:
    if field.type == "AgentCapabilities" and isinstance(value, list):
        value = {name: True for name in value if isinstance(name, str) and name != "extensions"}
    if isinstance(value, dict) and field.type in MESSAGES:
        return _message(value, field.type, pointer, dropped)
    if isinstance(value, dict) and field.type == "Struct":
        return value
    if field.type == "bool" and str(value).lower() in _BOOLEANS:
        return _BOOLEANS[str(value).lower()]
    if field.type == "string" and (not isinstance(value, dict | list) or "/examples/" in pointer):
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    dropped.append(pointer)
    return None


def _fits(card: Card) -> bool:
    try:
        known_fields(card)
    except TypeError:
        return False
    return True
