"""Signing and verifying A2A Agent Cards. The names in `__all__` are public API."""

from a2a_gateway.cards.document import CardError
from a2a_gateway.cards.sign import sign_card
from a2a_gateway.cards.verify import VerifiedCard, verify_card
from a2a_gateway.jose.keys import KeyFormatError, PrivateKey, PublicKey, load_private_key, load_public_keys

__all__ = [
    "CardError",
    "KeyFormatError",
    "PrivateKey",
    "PublicKey",
    "VerifiedCard",
    "load_private_key",
    "load_public_keys",
    "sign_card",
    "verify_card",
]
