"""The gateway's signing keys for one purpose, of which there are several during a rotation."""

from dataclasses import dataclass

from a2a_gateway.jose.keys import PrivateKey, PublicKey


@dataclass
class RotatingKeySet:
    """The signing keys for one purpose. The set is changed in place, so that all its users see a rotation at once."""

    private: tuple[PrivateKey, ...]
    """The keys that can sign, oldest first."""
    retired: tuple[PublicKey, ...] = ()
    """The keys that no longer sign, but whose signatures are still accepted."""

    @property
    def public(self) -> list[PublicKey]:
        return [*(key.public for key in self.private), *self.retired]
