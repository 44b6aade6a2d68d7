"""The bytes that a card's signature may cover. Signers disagree on them, so each known form is built."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import rfc8785
from a2a.types.a2a_pb2 import AgentCard
from google.api import field_behavior_pb2  # type: ignore[import-untyped]
from google.protobuf import json_format

from a2a_gateway.cards.document import Card

# What a card that doesn't fit a form's schema raises on its way through protobuf, pydantic or RFC 8785.
SCHEMA_ERRORS = (json_format.Error, ValueError, TypeError, OverflowError)


def raw_form(card: Card) -> bytes:
    return rfc8785.dumps(_as_doubles(card))


def sdk_form(card: Card) -> bytes:
    """Python 1.3 and later, and JavaScript."""
    return rfc8785.dumps(without_empty_values(known_fields(card)))


def payloads(card: Card) -> Iterator[tuple[str, bytes]]:
    """Each distinct form of the card with its name, widest first."""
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
    """The card as the A2A 1.0 schema reads it."""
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
    """RFC 8785 writes a double below 1e21 without an exponent, and Python reads that back as an int."""
    if isinstance(value, dict):
        return {key: _as_doubles(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_as_doubles(item) for item in value]
    return float(value) if isinstance(value, int) and abs(value) >= 2**53 else value


def _spec_form(card: Card, *, fill_required: bool) -> bytes:
    return rfc8785.dumps(_with_required(known_fields(card), card, AgentCard.DESCRIPTOR, fill_required))


def _with_required(known: Card, served: Any, descriptor: Any, fill: bool) -> Card:
    """A2A §8.4.1: a REQUIRED field stays even at its default, which protobuf's JSON leaves out."""
    served = served if isinstance(served, dict) else {}
    for field in descriptor.fields:
        name, child = field.json_name, field.message_type
        is_map = child is not None and child.GetOptions().map_entry
        if name not in known:
            behaviours = field.GetOptions().Extensions[field_behavior_pb2.field_behavior]
            if field_behavior_pb2.REQUIRED in behaviours and (fill or name in served):
                known[name] = [] if field.is_repeated and not is_map else {} if child else ""
            continue
        if is_map:
            child = child.fields_by_name["value"].message_type
        if child is None or child.file is not descriptor.file:
            continue
        mine, theirs = known[name], served.get(name, served.get(field.name))
        if is_map:
            pairs = [(member, theirs.get(key)) for key, member in mine.items()]
        else:
            pairs = list(zip(mine, theirs, strict=True)) if field.is_repeated else [(mine, theirs)]
        for known_child, served_child in pairs:
            _with_required(known_child, served_child, child, fill)
    return known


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
