"""Signing a card so that the official SDKs accept it and a signature covers all of it."""

from typing import Any

from a2a_gateway._lib.text import printable
from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import DEFAULT_LIMITS, Card, CardError, CardSource, read_card
from a2a_gateway.cards.schema import Fields, known_fields
from a2a_gateway.jose.jws import SignatureError, read_signature, sign_detached
from a2a_gateway.jose.keys import PrivateKey


def sign_card(
    card: CardSource,
    key: PrivateKey,
    *,
    max_bytes: int = DEFAULT_LIMITS.card_bytes,
    max_signatures: int = DEFAULT_LIMITS.card_signatures,
) -> Card:
    """Return a signed copy. Other keys' signatures are kept, and earlier ones by this key replaced.

    The SDKs verify a form that leaves out empty and unknown fields. Where that is less than the whole
    card, a second signature covers the whole.
    """
    content, earlier = read_card(card, max_bytes)
    if not content.get("name"):
        raise CardError('this is not an Agent Card: it has no "name"')
    try:
        payloads = dict.fromkeys([canonical.sdk_form(content), canonical.raw_form(content)])
        known_fields(content, _refuse_string)
    except canonical.SCHEMA_ERRORS as error:
        fix = "if PowerShell saved it, use ConvertTo-Json -Depth 100"
        raise CardError(f"the card does not fit the A2A schema: {printable(str(error)[:300])}; {fix}") from None
    signatures = [entry for entry in earlier if not _names_key(entry, key)]
    for payload in payloads:
        protected, signature = sign_detached(payload, key, "JOSE")
        signatures.append({"protected": protected, "signature": signature})
    if len(signatures) > max_signatures:
        raise CardError(f"the card would be over the limit card_signatures ({max_signatures}); remove old ones")
    return content | {"signatures": signatures}


def _refuse_string(pointer: str, message: Card, served: Any, fields: Fields) -> None:
    if isinstance(served, str):  # Protobuf reads it as an empty object, and a signature would hide that loss.
        raise TypeError(f'"{pointer}" is a string, and must be an object')


def _names_key(entry: Any, key: PrivateKey) -> bool:
    try:
        return read_signature(entry["protected"], entry["signature"], [key.public]).header["kid"] == key.kid  # type: ignore[no-any-return]
    except (SignatureError, KeyError, TypeError, AttributeError):
        return False
