"""The keys of one purpose, of which there are several during a rotation."""

from dataclasses import dataclass

from a2a_gateway.jose.keys import PrivateKey, PublicKey


@dataclass
class RotatingKeySet:
    """Changed in place, so that all who hold it follow a rotation at once."""

    private: tuple[PrivateKey, ...]
    """Oldest first."""
    retired: tuple[PublicKey, ...] = ()
    """They sign nothing more, and what they signed still counts."""

    @property
    def public(self) -> list[PublicKey]:
        return [*(key.public for key in self.private), *self.retired]
