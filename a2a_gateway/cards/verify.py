"""Verifying a card, by its signatures. Only the part that verifies is returned."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from joserfc.util import urlsafe_b64encode

from a2a_gateway._lib.text import quoted
from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import DEFAULT_LIMITS, Card, CardError, CardSource, read_card
from a2a_gateway.jose.jws import SignatureError, UnverifiedSignature, read_signature, unverified_header
from a2a_gateway.jose.keys import PublicKey


@dataclass(frozen=True)
class VerifiedCard:
    """The part of an Agent Card that a trusted key signed, and nothing else."""

    card: Card
    """The trusted payload, parsed from the very bytes that verified."""
    payload: bytes
    """The bytes that verified."""
    kid: str | None
    """The key id in the signature; None for a card that an admin vouched for."""
    form: str
    """Which signing form verified: raw, spec, sdk, py-1.1 or py-0.3."""
    unsigned: tuple[str, ...] = ()
    """JSON pointers to what the served card contained beyond the trusted payload."""

    @property
    def digest(self) -> str:
        return digest_of_payload(self.payload)


def digest_of_payload(payload: bytes) -> str:
    return "sha256:" + hashlib.sha256(payload).hexdigest()


def verify_card(
    card: CardSource,
    keys: Sequence[PublicKey],
    *,
    max_bytes: int = DEFAULT_LIMITS.card_bytes,
    max_signatures: int = DEFAULT_LIMITS.card_signatures,
) -> VerifiedCard:
    """Return what one of `keys` signed, or raise CardError. One good signature is enough."""
    unverified_card, entries = read_card(card, max_bytes)
    if not entries:
        raise CardError("the card is not signed")
    if len(entries) > max_signatures:
        raise CardError(f"the card's signatures are over the limit card_signatures ({max_signatures})")

    signatures, faults = [], []
    for number, entry in enumerate(entries, 1):
        try:
            signature = _read_entry(entry, keys)
        except SignatureError as error:
            faults.append(f"signature {number}: {error}")
        else:
            signatures.append(signature)
            faults.append(
                f"signature {number}: it does not match the card, so the card was changed after signing, "
                f"or a different key signed as {quoted(signature.header['kid'])}"
            )

    # The forms are the outer loop, so that the widest payload that any signature covers wins.
    for form, payload in canonical.payloads(unverified_card) if signatures else ():
        encoded_payload = urlsafe_b64encode(payload)
        for signature in signatures:
            if signature.signer_of(encoded_payload):
                trusted = json.loads(payload)
                unsigned = tuple(differences(unverified_card, trusted, ""))
                return VerifiedCard(trusted, payload, signature.header["kid"], form, unsigned)
    raise CardError("no trusted key signed this card: " + "; ".join(faults))


def whole_card(card: CardSource, max_bytes: int) -> VerifiedCard:
    """Return all of an unsigned card, which counts only once an admin has approved it.

    Its digest is the one that an admin pins. Key order, spacing and signatures do not change it.
    """
    unverified_card, _ = read_card(card, max_bytes)
    try:
        payload = canonical.raw_form(unverified_card)
    except canonical.SCHEMA_ERRORS:
        raise CardError("the card has a number that RFC 8785 cannot write") from None
    return VerifiedCard(json.loads(payload), payload, None, "raw")


def kid_of(unverified_signature: Any) -> Any:
    try:
        return unverified_header(unverified_signature["protected"]).get("kid")
    except (SignatureError, KeyError, TypeError, AttributeError):
        return None


def _read_entry(entry: Any, keys: Sequence[PublicKey]) -> UnverifiedSignature:
    if not isinstance(entry, dict) or not all(isinstance(entry.get(n), str) for n in ("protected", "signature")):
        raise SignatureError('it needs "protected" and "signature", both strings')
    signature = read_signature(entry["protected"], entry["signature"], keys)
    if not signature.header.get("kid"):  # A2A §8.4.2
        raise SignatureError('its protected header has no "kid"')
    return signature


def differences(served: Any, trusted: Any, pointer: str) -> Iterator[str]:
    """Yield JSON pointers to the values in `served` that `trusted` lacks or has differently."""
    if isinstance(served, dict) and isinstance(trusted, dict):
        for key, member in served.items():
            child = pointer + "/" + key.replace("~", "~0").replace("/", "~1")
            yield from differences(member, trusted[key], child) if key in trusted else [child]
    elif isinstance(served, list) and isinstance(trusted, list) and len(served) == len(trusted):
        for index, (item, trusted_item) in enumerate(zip(served, trusted, strict=True)):
            yield from differences(item, trusted_item, f"{pointer}/{index}")
    elif isinstance(served, float) and isinstance(trusted, int) and abs(trusted) < 1e21:
        # RFC 8785 writes such a double in full, with zeros for the digits that it does not need.
        yield from [pointer] if served != float(trusted) else ()
    elif served != trusted:
        yield pointer
