"""Canonical forms of a card: the bytes that a signature may cover. Signers disagree, so each known form is built."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import rfc8785
from a2a.types.a2a_pb2 import AgentCard
from google.api import field_behavior_pb2 as behaviors  # type: ignore[import-untyped]
from google.protobuf import json_format

from a2a_gateway.cards.document import Card

SCHEMA_ERRORS = (json_format.Error, ValueError, TypeError, OverflowError, LookupError)
"""The errors that protobuf, pydantic and RFC 8785 raise for a card that does not fit a form's schema."""
_Message = tuple[str, Card, Any, Any]


def raw_form(card: Card) -> bytes:
    """Return the whole card in RFC 8785 form."""
    return rfc8785.dumps(_as_doubles(card))


def sdk_form(card: Card) -> bytes:
    """Return the form that the JavaScript SDK signs, and the Python SDK from 1.3 on."""
    return rfc8785.dumps(without_empty_values(known_fields(card)))


def payloads(card: Card) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each distinct form of the card, widest first."""
    seen = set()
    for name, build in _FORMS:
        try:
            payload = build(card)
        except SCHEMA_ERRORS:
            continue
        if payload not in seen:
            seen.add(payload)
            yield name, payload


def known_fields(card: Card) -> Card:
    """Return the card as the A2A 1.0 schema reads it."""
    return json_format.MessageToDict(json_format.ParseDict(card, AgentCard(), ignore_unknown_fields=True))


def without_empty_values(value: Any) -> Any:
    if isinstance(value, dict):
        members = {key: without_empty_values(member) for key, member in value.items()}
        return {key: member for key, member in members.items() if not _is_empty(member)}
    if isinstance(value, list):
        return [item for item in map(without_empty_values, value) if not _is_empty(item)]
    return value


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def _as_doubles(value: Any) -> Any:
    """Turn large ints into floats: RFC 8785 writes a double below 1e21 in full, and Python reads it back as an int."""
    if isinstance(value, dict):
        return {key: _as_doubles(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_as_doubles(item) for item in value]
    return float(value) if isinstance(value, int) and abs(value) >= 2**53 else value


def _spec_form(card: Card, *, fill_required: bool) -> bytes:
    """Return the form of A2A §8.4.1, where a REQUIRED field stays even at its default. Protobuf leaves it out."""
    known = known_fields(card)
    for _, message, served, schema in list(walk_messages("", known, card)):
        for field in schema.fields:
            name = field.json_name
            is_required = behaviors.REQUIRED in field.GetOptions().Extensions[behaviors.field_behavior]
            if is_required and (fill_required or (isinstance(served, dict) and name in served)):
                is_list = field.is_repeated and not _is_map(field)
                message.setdefault(name, [] if is_list else {} if field.message_type else "")
    return rfc8785.dumps(known)


def walk_messages(pointer: str, known: Card, served: Any, schema: Any = AgentCard.DESCRIPTOR) -> Iterator[_Message]:
    """Yield each protobuf message in a card: its pointer, its value in `known_fields` and as served, and its schema."""
    yield pointer, known, served, schema
    served = served if isinstance(served, dict) else {}
    for field in schema.fields:
        name = field.json_name
        child = field.message_type.fields_by_name["value"].message_type if _is_map(field) else field.message_type
        if name not in known or child is None or child.file is not schema.file:
            continue
        parsed, original = known[name], served.get(name, served.get(field.name))
        if not field.is_repeated:
            yield from walk_messages(f"{pointer}/{name}", parsed, original, child)
            continue
        for key in parsed if _is_map(field) else range(len(parsed)):
            yield from walk_messages(f"{pointer}/{name}/{key}", parsed[key], original[key], child)


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _sorted_json(card: Card) -> bytes:
    return json.dumps(without_empty_values(card), separators=(",", ":"), sort_keys=True).encode()


def _python_0_3_form(card: Card) -> bytes:
    # Imported late: building these models is slow, and most cards verify before this form is tried.
    from a2a.compat.v0_3.types import AgentCard as LegacyCard

    model = LegacyCard.model_validate(card)
    return _sorted_json(model.model_dump(exclude_defaults=True, exclude_none=True, by_alias=True))


_FORMS: tuple[tuple[str, Callable[[Card], bytes]], ...] = (
    ("raw", raw_form),
    ("spec", lambda card: _spec_form(card, fill_required=False)),
    ("sdk", sdk_form),
    # A signer that follows the spec, behind a server that leaves out empty REQUIRED fields.
    ("spec", lambda card: _spec_form(card, fill_required=True)),
    ("py-1.1", lambda card: _sorted_json(known_fields(card))),
    ("py-0.3", _python_0_3_form),
)
