"""What the two ways of reaching a tool server have in common."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.codec import reply_json
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.mcp import Message


@dataclass
class McpSession:
    version: str
    id: str | None = None
    calls: int = 0
    """Under way, and able to ask for input."""


@dataclass(frozen=True)
class McpSendOptions:
    session: McpSession
    mint: Callable[[], str]
    """Makes the token for the server, afresh for each request."""
    headers: dict[str, str] = field(default_factory=dict)
    takes_requests: bool = False
    """The server may send requests of its own while it works on this one."""
    trace: dict[str, str] = field(default_factory=dict)
    """For `_meta`, and over HTTP for the headers too."""


class McpSessionRejected(Exception):
    """The server turned a request away unread: it speaks another revision, or has forgotten the session."""


class McpTransport(Protocol):
    is_shared: bool
    """All callers have one session with the server."""

    def exchange(self, request: Message, how: McpSendOptions) -> AsyncGenerator[Message]:
        """What the server says about a request, with its response last. Raises Refusal or NotUnderstood."""

    async def post(self, message: Message, how: McpSendOptions) -> None:
        """A notification, or a response."""

    async def close(self) -> None: ...


def cancellation_of(request: Message) -> Message:
    return Message("2.0", method="notifications/cancelled", params={"requestId": request.id})


def declined(request_id: str | int | None) -> Message:
    return Message("2.0", request_id, error={"code": -32601, "message": "The gateway does not pass this on."})


async def read_message(content: bytes, limits: Limits) -> Message:
    try:
        return await parse_off_loop(content, lambda body: msgspec.convert(reply_json(body, limits), Message))
    except MalformedMessage as error:
        raise invalid_result(str(error)) from None
    except msgspec.ValidationError:
        raise invalid_result("it is not a JSON-RPC message") from None


def invalid_result(fault: str) -> Refusal:
    return Refusal(Reason.INVALID_AGENT_RESPONSE, f"The tool server's reply was refused: {fault}.", cause=fault)


def unreachable(cause: str) -> Refusal:
    return Refusal(
        Reason.UPSTREAM_UNAVAILABLE, "The tool server cannot be reached, or broke off.", cause=cause, retry_after=5
    )


def silent(limits: Limits) -> Refusal:
    seconds = limits.upstream_silence_seconds
    message = f"The tool server was silent for longer than the limit upstream_silence_seconds ({seconds:g})."
    return Refusal(Reason.UPSTREAM_TIMEOUT, message, cause="silent")
