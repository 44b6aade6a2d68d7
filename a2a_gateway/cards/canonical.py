"""Canonical forms of a card: the bytes that a signature may cover. Signers disagree, so each known form is built."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import rfc8785

from a2a_gateway.cards.document import Card
from a2a_gateway.cards.schema import MESSAGES, Fields, known_fields

SCHEMA_ERRORS = (ValueError, TypeError, OverflowError)
"""The errors that the schemas and RFC 8785 raise for a card that does not fit a form."""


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

    def add_required(pointer: str, message: Card, served: Any, fields: Fields) -> None:
        for name, field in fields.items():
            if field.required and (fill_required or (isinstance(served, dict) and name in served)):
                is_object = field.shape == "map" or field.type in MESSAGES
                message.setdefault(name, [] if field.shape == "list" else {} if is_object else "")

    return rfc8785.dumps(known_fields(card, add_required))


def _sorted_json(card: Card) -> bytes:
    return json.dumps(without_empty_values(card), separators=(",", ":"), sort_keys=True).encode()


def python_0_3_form(card: Card) -> bytes:
    """Return the form that the Python SDK signs and verifies before 1.0."""
    # Imported late: building these models is slow, and most cards verify before this form is tried.
    from a2a_gateway.cards.legacy_schema import LegacyCardModel

    model = LegacyCardModel.model_validate(card)
    return _sorted_json(model.model_dump(exclude_defaults=True, exclude_none=True, by_alias=True))


_FORMS: tuple[tuple[str, Callable[[Card], bytes]], ...] = (
    ("raw", raw_form),
    ("spec", lambda card: _spec_form(card, fill_required=False)),
    ("sdk", sdk_form),
    # A signer that follows the spec, behind a server that leaves out empty REQUIRED fields.
    ("spec", lambda card: _spec_form(card, fill_required=True)),
    ("py-1.1", lambda card: _sorted_json(known_fields(card))),
    ("py-0.3", python_0_3_form),
)
