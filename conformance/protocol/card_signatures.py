"""This module verifies a card's signature over each canonical form that real signers use."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import rfc8785
from a2a.compat.v0_3.types import AgentCard as LegacyCard
from a2a.types import AgentCard
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from conformance.protocol import jose
from conformance.protocol.json_values import Json, parse_json, text_at

# These REQUIRED members can be empty. A2A §8.4.1 keeps them in the canonical form, but the SDKs drop them.
_REQUIRED = ("description", "version", "capabilities", "defaultInputModes", "defaultOutputModes", "skills", "tags")


def _pruned(value: Any, kept: tuple[str, ...] = ()) -> Any:
    """Return the value without empty members, except those named in `kept`."""
    empty: tuple[object, ...] = (None, "", [], {})
    if isinstance(value, dict):
        members = {name: _pruned(member, kept) for name, member in value.items()}
        return {name: member for name, member in members.items() if member not in empty or name in kept}
    if isinstance(value, list):
        return [item for item in (_pruned(each, kept) for each in value) if item not in empty]
    return value


def _as_current_sdks(card: Json) -> bytes:
    return rfc8785.dumps(_pruned(MessageToDict(ParseDict(card, AgentCard(), ignore_unknown_fields=True))))


def _as_python_0_3(card: Json) -> bytes:
    """Return the form that the Python SDK 0.3 signs. A2A 0.3 itself defines no canonical form."""
    members = LegacyCard.model_validate(card).model_dump(exclude_defaults=True, exclude_none=True, by_alias=True)
    return json.dumps(_pruned(members), separators=(",", ":"), sort_keys=True).encode()


_FORMS: tuple[Callable[[Json], bytes], ...] = (
    rfc8785.dumps,
    lambda card: rfc8785.dumps(_pruned(card, _REQUIRED)),
    _as_current_sdks,
    _as_python_0_3,
)


def verifies(card: Json, signature: Json, key: Json) -> bool:
    protected, value = text_at(signature, "protected"), jose.from_base64url(text_at(signature, "signature"))
    algorithm = text_at(parse_json(jose.from_base64url(protected)), "alg")
    content = {name: member for name, member in card.items() if name != "signatures"}
    for form in _FORMS:
        with suppress(ValueError, TypeError, ParseError):  # The card has no such form.
            if jose.is_signed_by(key, algorithm, f"{protected}.{jose.base64url(form(content))}".encode(), value):
                return True
    return False
