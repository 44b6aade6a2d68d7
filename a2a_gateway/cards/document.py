"""Parsing an unverified Agent Card within its size limits."""

import json
from collections.abc import Mapping
from typing import Any

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.text import decode_text, is_blank
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError

Card = dict[str, Any]
CardSource = bytes | str | Mapping[str, Any]

DEFAULT_LIMITS = Limits()
_PATH_CHARACTERS_PER_BYTE = 16  # An ordinary card has one or two.


class CardError(GatewayError):
    """A card is malformed, or no trusted key signed it. The text says why."""


def read_card(source: CardSource, max_bytes: int) -> tuple[Card, list[Any]]:
    """Return the card without its signatures, and the signatures."""
    try:
        content = source if isinstance(source, bytes | str) else json.dumps(dict(source), ensure_ascii=False)
        if len(content.encode() if isinstance(content, str) else content) > max_bytes:
            raise CardError(f"the card is over the limit card_bytes ({max_bytes})")
        if is_blank(content):
            raise CardError("the card is empty")
        unverified_card = strict_json.loads(decode_text(content))
    except (ValueError, TypeError, RecursionError) as error:
        raise CardError(f"the card is not valid JSON: {error}") from None
    if not isinstance(unverified_card, dict):
        raise CardError("the card is not a JSON object")
    signatures = unverified_card.pop("signatures", None)
    if not isinstance(signatures, list | None):
        raise CardError('the card\'s "signatures" is not a list')
    require_short_paths(unverified_card, max_bytes)
    return unverified_card, signatures or []


def require_short_paths(unverified_card: Card, max_bytes: int) -> None:
    """Limit the total length of the card's JSON paths, which `known_fields` and the unsigned fields spell out."""
    if _length_of_paths(unverified_card, 0) > _PATH_CHARACTERS_PER_BYTE * max_bytes:
        raise CardError(f"the card has too many values under long names for the limit card_bytes ({max_bytes})")


def _length_of_paths(value: Any, own_length: int) -> int:
    if isinstance(value, dict):
        return own_length + sum(_length_of_paths(each, own_length + len(name) + 1) for name, each in value.items())
    if isinstance(value, list):
        return own_length + sum(_length_of_paths(each, own_length + 2) for each in value)
    return own_length
