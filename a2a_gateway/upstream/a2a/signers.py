"""This module verifies a card with those of its trusted keys that are neither revoked nor expired."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from a2a_gateway._lib.text import quoted, timestamp, to_the_second
from a2a_gateway.cards import CardError, PublicKey, VerifiedCard, verify_card
from a2a_gateway.cards.document import CardSource, read_card
from a2a_gateway.cards.verify import kid_of
from a2a_gateway.config.limits import Limits

_THUMBPRINT = re.compile(r"[A-Za-z0-9_-]{43}")


@dataclass(frozen=True)
class CardSignerKeys:
    """Card signer keys are the keys that may sign one card. Some may be revoked, or expired at the time `now`."""

    keys: Sequence[PublicKey]
    revoked: Sequence[str]
    now: float

    @property
    def next_expiry(self) -> float:
        return min((key.expires_at for key in self._current if key.expires_at is not None), default=float("inf"))

    def report(self) -> list[dict[str, Any]]:
        return [{"kid": key.kid, "thumbprint": key.thumbprint, "lapse": self._lapse(key)} for key in self.keys]

    def verify(self, card: CardSource, limits: Limits) -> VerifiedCard:
        """Verify a card with the valid keys. Raises CardError, which says so if a revoked or expired key signed it."""

        def verified_by(keys: Sequence[PublicKey], signatures: list[Any]) -> VerifiedCard:
            source = content | {"signatures": signatures}
            return verify_card(source, keys, max_bytes=2**31, max_signatures=limits.card_signatures)

        content, signatures = read_card(card, limits.card_bytes)
        # A key from PEM has no id of its own, so revocation also applies to the id in each signature.
        unrevoked = [signature for signature in signatures if kid_of(signature) not in self.revoked]
        try:
            return verified_by(self._current, unrevoked)
        except CardError:
            for key in self.keys if len(self._current) < len(self.keys) or unrevoked != signatures else ():
                with suppress(CardError):
                    kid = verified_by([key], signatures).kid
                    lapse = self._lapse(key) or "is revoked"
                    break
            else:
                raise
            raise CardError(f"the card is signed by the key {quoted(kid or '')}, which {lapse}") from None

    def signer_of(self, card: CardSource, verified: VerifiedCard, limits: Limits) -> PublicKey:
        """Return the key that verified the card. If the key came from PEM, the signature's `kid` may be anything."""
        *others, last = (key for key in self._current if key.kid in (None, verified.kid))
        for key in others:
            with suppress(CardError):
                if replace(self, keys=[key]).verify(card, limits) == verified:
                    return key
        return last

    @property
    def _current(self) -> list[PublicKey]:
        return [key for key in self.keys if not self._lapse(key)]

    def _lapse(self, key: PublicKey) -> str | None:
        """Return why a key is no longer valid, or None if it is valid."""
        # Revocation follows the key material, which may be listed again under another id.
        kids = (same.kid for same in self.keys if same.thumbprint == key.thumbprint)
        if any(name in self.revoked for name in (key.thumbprint, *kids)):
            return "is revoked"
        # A key without an id can sign under any id, so it could be the key that a revoked id refers to.
        listed = {each.kid for each in self.keys}
        unplaced = [name for name in self.revoked if name not in listed and not _THUMBPRINT.fullmatch(name)]
        if key.kid is None and unplaced:
            return f"is revoked with all that have no id, until revoked_keys has a thumbprint for {quoted(unplaced[0])}"
        if key.expires_at is not None and key.expires_at <= self.now:
            return f"expired at {to_the_second(timestamp(key.expires_at))}"
        return None
