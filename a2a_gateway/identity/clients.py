"""Registered clients and their credentials."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from a2a_gateway.config.trust import ClientEntry
from a2a_gateway.identity.principal import Principal
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.policy.vocabulary import Entity

PRIVATE_KEY_JWT = "private_key_jwt"
SECRET_METHODS = ("client_secret_basic", "client_secret_post")
ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


@dataclass(frozen=True)
class Client:
    name: str
    entry: ClientEntry
    keys: tuple[PublicKey, ...] = ()

    @property
    def auth_methods(self) -> tuple[str, ...]:
        return (PRIVATE_KEY_JWT,) if self.keys else SECRET_METHODS

    def has_secret(self, secret: str) -> bool:
        return self.entry.secret_hash is not None and hmac.compare_digest(hash_secret(secret), self.entry.secret_hash)

    def as_principal(self, scopes: Iterable[str], auth_method: str) -> Principal:
        """With today's groups, project and scopes, whatever they were when a token was issued."""
        groups = tuple(Entity("Group", group) for group in self.entry.groups)
        entity = Entity("Client", self.name, {"project": self.entry.project}, groups)
        held = frozenset(scopes).intersection(self.entry.scopes)
        return Principal(entity, self.entry.uid, self.entry.project, held, auth_method)


def new_uid() -> str:
    return secrets.token_hex(16)


def new_secret() -> str:
    # The prefix lets secret scanners recognise one.
    return "a2ag_" + secrets.token_urlsafe(32)


def hash_secret(secret: str) -> str:
    """A fast hash is right here: the secret is 256 random bits, and a slow one would let strangers burn CPU."""
    return "sha256:" + hashlib.sha256(secret.encode(errors="replace")).hexdigest()
