"""Authenticated encryption of values that only the gateway may read."""

import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class Cipher:
    """AES-256-GCM with a random nonce.

    `label` is the associated data. It names the row or the kind of ticket, so a ciphertext cannot be moved to another.
    """

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def encrypt(self, content: bytes, label: str) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, label.encode())

    def decrypt(self, ciphertext: bytes, label: str) -> bytes | None:
        """Decrypt a value. Return None if it was changed, or was encrypted with another key or label."""
        try:
            return self._cipher.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], label.encode())
        except (InvalidTag, ValueError):
            return None
