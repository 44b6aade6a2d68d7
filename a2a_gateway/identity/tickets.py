"""What the gateway hands to a browser or a client to be brought back soon: links, cookies, forms and codes."""

import secrets
from typing import TypeVar

import msgspec
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from a2a_gateway.identity.principal import CallerIdentity
from a2a_gateway.jose.cipher import Cipher

T = TypeVar("T", bound=msgspec.Struct)

SIGN_IN_PATH = "/oauth/sign-in"
CONSOLE_SIGN_IN_PATH = "/oauth/console"


class SignInLink(msgspec.Struct):
    id: str
    user_uid: str


class ConsoleSignInLink(msgspec.Struct):
    id: str
    identity: CallerIdentity
    until: int | None
    """The latest end of the session that it opens."""


class TicketCodec:
    """They are encrypted and kept by their holder, so strangers cannot fill memory. None outlives the process."""

    def __init__(self) -> None:
        self._seal = Cipher(secrets.token_bytes(32))

    def issue(self, content: msgspec.Struct, expires_at: float) -> str:
        sealed = self._seal.close(msgspec.json.encode([expires_at, content]), type(content).__name__)
        return urlsafe_b64encode(sealed).decode()

    def read(self, ticket: str | None, kind: type[T], now: float) -> T | None:
        """None if it is forged, of another kind, or expired."""
        try:
            opened = self._seal.open(urlsafe_b64decode((ticket or "").encode("ascii")), kind.__name__)
        except ValueError:
            return None
        if opened is None:
            return None
        expires_at, content = msgspec.json.decode(opened)
        return msgspec.convert(content, kind) if now < expires_at else None
