"""This module defines the interface that the HTTP and stdio transports implement."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol, Self

import msgspec

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.limits import Limits
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.codec import reply_json
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.mcp import PROTOCOL, Json, Message
from a2a_gateway.upstream.mcp.account_login import AccountToken, CallerLogin
from a2a_gateway.upstream.mcp.errors import invalid_result
from a2a_gateway.upstream.mcp.listener import NotificationListener
from a2a_gateway.upstream.mcp.session_stream import SessionStream

ASKING_METHODS = ("tools/call", "resources/read", "prompts/get", "tasks/result")
"""The requests during which a server may report progress, log to its caller, and ask its caller for input."""


@dataclass(frozen=True)
class ServerDescription:
    """A server description is what a server says about itself at `initialize` or `server/discover`, unchecked."""

    capabilities: Json = field(default_factory=dict)
    info: Json = field(default_factory=dict)
    instructions: str | None = None

    @classmethod
    def of(cls, result: Json) -> Self:
        meta, capabilities, instructions = result.get("_meta"), result.get("capabilities"), result.get("instructions")
        info = (meta.get(f"{PROTOCOL}serverInfo") if isinstance(meta, dict) else None) or result.get("serverInfo")
        declared = capabilities.items() if isinstance(capabilities, dict) else ()
        return cls(
            {name: details for name, details in declared if isinstance(details, dict)},
            info if isinstance(info, dict) else {},
            instructions if isinstance(instructions, str) else None,
        )


class McpSession(msgspec.Struct, eq=False):
    """An MCP session is the protocol revision and the session id that were agreed with a tool server."""

    version: str
    id: str | None = None
    message_url: str | None = None
    """Where the HTTP+SSE transport posts the session's messages."""
    stream: SessionStream | None = None
    subscriptions: dict[str, int] = {}
    """The number of listeners for each resource that the session has subscribed to."""
    description: ServerDescription = ServerDescription()
    log_level: str | None = None
    """The level that the gateway has set with `logging/setLevel`."""
    connection_id: str = ""
    """The connection of a person's account with which the session began, if it did."""


@dataclass
class SentLogin:
    """A sent login is the credential with which a request went out, kept so that a second request can test it.

    By the time of that test, another call or a rotation may have replaced the credential.
    """

    headers: dict[str, str] | None = field(default=None, repr=False)
    token: AccountToken | None = None
    """The person's token that the headers carry, if they do."""


class McpSendOptions(msgspec.Struct, frozen=True):
    """MCP send options are what a transport needs besides the message: the session, token and headers."""

    session: McpSession
    login: CallerLogin
    headers: dict[str, str] = {}
    takes_requests: bool = False
    """Whether the server may send requests of its own while it works on this one."""
    trace: dict[str, str] = {}
    """The trace context, which goes in `_meta`, and over HTTP also in the headers."""
    may_be_silent: bool = False
    """Whether the response is a stream of notifications, to which `upstream_silence_seconds` does not apply."""
    sent_login: SentLogin | None = None
    """An empty one receives the request's credential, which a 401 then leaves in use. A filled one is sent again."""


class McpTransport(Protocol):
    """An MCP transport carries JSON-RPC messages to and from one tool server."""

    is_shared: bool
    """Whether all callers share one session with the server."""

    @property
    def secrets(self) -> Sequence[str]:
        """The credentials that the transport sends, which a server's error may quote."""

    def exchange(self, request: Message, options: McpSendOptions) -> AsyncGenerator[Message]:
        """Send a request and yield the messages about it, its response last. Raises Refusal or McpSessionRejected."""

    async def post(self, message: Message, options: McpSendOptions) -> None:
        """Send a notification or a response."""

    def post_later(self, message: Message, options: McpSendOptions) -> None:
        """Send a message if that is possible, without waiting for it or its response."""

    def listening(self, listener: NotificationListener, options: McpSendOptions) -> AbstractAsyncContextManager[bool]:
        """Pass the notifications of a session with a handshake to the listener. Yields False if none can arrive."""

    async def restart(self) -> None:
        """End the server if it is a program, so that the next request starts it again."""

    async def close(self) -> None: ...


def cancellation_of(request: Message) -> Message:
    if request.method == "tasks/result":
        return Message("2.0", f"cancel-{request.id}", "tasks/cancel", {"taskId": (request.params or {})["taskId"]})
    return mcp.cancellation_of(request)


async def read_message(content: bytes, limits: Limits) -> Message:
    try:
        return await parse_off_loop(
            content, lambda body: msgspec.convert(reply_json(body, limits, repairs=True), Message)
        )
    except MalformedMessage as error:
        raise invalid_result(str(error)) from None
    except msgspec.ValidationError:
        raise invalid_result("it is not a JSON-RPC message") from None
