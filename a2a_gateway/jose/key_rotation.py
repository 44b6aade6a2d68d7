"""The gateway's signing keys for one purpose, of which there are several during a rotation."""

from dataclasses import dataclass, field

from a2a_gateway.jose.keys import PrivateKey, PublicKey


@dataclass
class RotatingKeySet:
    """The signing keys for one purpose. The set is changed in place, so that all its users see a rotation at once."""

    private: tuple[PrivateKey, ...]
    """The keys that can sign, oldest first."""
    retired: tuple[PublicKey, ...] = ()
    """The keys that do not sign here, but whose signatures are accepted."""
    withdrawn: dict[PublicKey, float] = field(default_factory=dict)
    """When each key was retired on all replicas. Its file may still be among `private`, if nothing else is."""

    @property
    def public(self) -> list[PublicKey]:
        return [*(key.public for key in self.private if key.public not in self.withdrawn), *self.retired]

    def accepts(self, key: PublicKey) -> bool:
        """Return whether the key is among `public`. It is usually the very key that signs."""
        return (key is self.private[-1].public and not self.withdrawn) or key in self.public
