"""What the MCP client needs of a person's own account at a server. `upstream/accounts/` implements it."""

import re
from abc import abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.mcp import Message
from a2a_gateway.upstream.mcp.program_stderr import spellings_of

_PARAMETER = re.compile(r'\b(\w{1,32}) ?= ?(?:"([^"]*)"|([^\s,"]+))')
_SCOPE = re.compile(r"[!#-\[\]-~]{1,256}")  # RFC 6749 §3.3
_MAX_SCOPES = 64
_REMEMBERED_TOKENS = 16


@dataclass(frozen=True)
class AccountToken:
    """An account token is a person's access token, with the id of the connection that it belongs to."""

    text: str = field(repr=False)
    connection_id: str


class AccountNeeded(Refusal):
    """This refusal is for a request that the server has not run, and that needs its person to connect an account."""

    def __init__(self, ask: str, link: str, page: str, connected: Callable[[], Awaitable[None]]) -> None:
        message = (
            f"{ask}: open {link} in your browser, and then call again. The link works once, and only for you. "
            f"Your connections are at {page}"
        )
        super().__init__(Reason.ACCOUNT_NOT_CONNECTED, message, cause="no usable connection", metadata={"url": link})
        self.elicitation = {"mode": "url", "url": link, "message": f"{ask}. Your connections are at {page}"}
        self.connected = connected
        """Waits until the person has made a new connection."""


class AccountLogin:
    """An account login gives one caller's token for one server."""

    def __init__(self) -> None:
        self.secrets = deque[str](maxlen=_REMEMBERED_TOKENS)
        """The latest tokens of this login, none of which may reach the caller."""

    @abstractmethod
    async def token(self) -> AccountToken:
        """Return a token that has not expired. Raises Refusal."""

    @abstractmethod
    async def replace(self, refused: AccountToken) -> None:
        """Refresh a token that the server has answered with 401. If that is refused, the connection ends."""

    @abstractmethod
    def needed(self, scopes: tuple[str, ...] = ()) -> Refusal:
        """Return the refusal that asks for a connection, with these further scopes."""

    async def without_secrets(self, message: Message) -> Message:
        """Return a server's message with a marker in place of each token that it quotes."""
        spellings = sorted({each for secret in self.secrets for each in spellings_of(secret)}, key=len, reverse=True)

        def clean(value: Any) -> Any:
            if isinstance(value, dict):
                return {clean(key): clean(member) for key, member in value.items()}
            if isinstance(value, list):
                return [clean(item) for item in value]
            for spelling in spellings if isinstance(value, str) else ():
                value = value.replace(spelling, "[secret]")
            return value

        def cleaned(encoded: bytes) -> Message:
            if not any(msgspec.json.encode(each)[1:-1] in encoded for each in spellings):
                return message
            members = {name: clean(getattr(message, name)) for name in ("method", "params", "result", "error")}
            return msgspec.structs.replace(message, **members)

        return await parse_off_loop(msgspec.json.encode(message), cleaned)


CallerLogin = Callable[[], str] | AccountLogin
"""A function that mints the gateway's token for each request, or the caller's own account."""


def challenge_parameters(header: str) -> dict[str, str]:
    """Return the parameters of a `WWW-Authenticate` header."""
    return {name.lower(): in_quotes or bare for name, in_quotes, bare in _PARAMETER.findall(header)}


def scopes_in(text: str) -> tuple[str, ...]:
    return tuple(filter(_SCOPE.fullmatch, dict.fromkeys(text.split())))[:_MAX_SCOPES]
