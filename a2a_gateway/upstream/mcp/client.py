"""The MCP client talks to one tool server, in whichever revision of the protocol the server supports."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from cachetools import LRUCache

from a2a_gateway import __version__
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.config.urls import host_of
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.error_details import UpstreamRpcError, is_error_code
from a2a_gateway.protocol.mcp import Json, Message
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.errors import from_agent_error
from a2a_gateway.upstream.mcp.errors import invalid_result, unreachable
from a2a_gateway.upstream.mcp.transport import (
    ASKING_METHODS,
    McpSendOptions,
    McpSession,
    McpSessionRejected,
    McpTransport,
    ServerDescription,
)

T = TypeVar("T")

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
GATEWAY_INFO = {"name": "a2a-gateway", "version": __version__}
_MAX_SESSIONS = 1024
_MAX_PAGES = 1000
_PROBE_SHARE = 0.5  # A share of connect_seconds. Some older programs never respond to an unknown method.


@dataclass(frozen=True)
class ToolCaller:
    """A tool caller is the party for whom the client sends a request: its uid, and how to mint its token."""

    uid: str
    mint: Callable[[], str]
    features: frozenset[str] = frozenset()
    """The kinds of input that the server may request from the caller."""
    meta: Json = field(default_factory=dict)
    log_level: str | None = None
    """The lowest of the `LOG_LEVELS` that the caller wants, or None for no log messages."""

    def wants(self, level: str) -> bool:
        return self.log_level is not None and level in LOG_LEVELS[LOG_LEVELS.index(self.log_level) :]


class ToolProgress(msgspec.Struct, omit_defaults=True):
    """Tool progress is the content of an MCP progress notification."""

    progress: float
    total: float | None = None
    message: str | None = None


class LogMessage(msgspec.Struct, omit_defaults=True):
    """A log message is the content of an MCP `notifications/message`."""

    level: str
    data: Any
    logger: str | None = None


class InputRequest(msgspec.Struct):
    """An input request is a tool's request for sampling, elicitation or roots."""

    method: str
    params: Json = {}


class InputRequired(msgspec.Struct, rename="camel"):
    """Input required is a step of a tool call at which the tool waits for responses to its input requests."""

    input_requests: dict[str, InputRequest] = {}
    request_state: str | None = None


Run = AsyncGenerator[ToolProgress | LogMessage | InputRequired | T, dict[str, Json] | None]
"""The steps of one request, ending with its result. After each `InputRequired`, send it the responses."""
ToolRun = Run[mcp.ToolResult]


class McpClient:
    """The MCP client lists and calls the tools of one server, and keeps the sessions that older revisions need."""

    is_dormant = False

    def __init__(self, entry: ToolServerEntry, transport: McpTransport, limits: Limits) -> None:
        self._entry, self.transport, self._limits = entry, transport, limits
        self.hosts = [host_of(entry.url)] if entry.url else []
        self.version: str | None = None
        self.description = ServerDescription()
        """What the server said about itself last."""
        self._sessions: LRUCache[str, McpSession] = LRUCache(_MAX_SESSIONS)
        self._handshake_lock = asyncio.Lock()

    async def describe(self, caller: ToolCaller) -> ServerDescription:
        """Return what the server says about itself now, or said when the caller's session began."""
        session = self._sessions.get(self._key(caller))
        if self.version == mcp.MODERN:
            self.description = ServerDescription.of(await self.result_of(caller, "server/discover", {}))
            return self.description
        if session and not (session.id or self.transport.is_shared):
            del self._sessions[self._key(caller)]  # Without a session to lose, a server changes unnoticed.
        session = await self._session(caller)
        return self.description if session.version == mcp.MODERN else session.description

    async def list_tools(self, caller: ToolCaller) -> list[Any]:
        try:
            return await self.list_all(caller, "tools/list", "tools")
        except Refusal:
            self.version = None  # The server may have been replaced by one of another revision.
            raise

    async def list_all(self, caller: ToolCaller, method: str, member: str) -> list[Any]:
        """Return the unchecked items of all pages of a list, which each page has under `member`."""
        items: list[Any] = []
        cursors: list[Any] = []
        size = 0
        for _ in range(_MAX_PAGES):
            page = await self.result_of(caller, method, {"cursor": cursors[-1]} if cursors else {})
            if not isinstance(page.get(member), list):
                raise invalid_result(f"it is not a list of {member}")
            if cursors[-1:] == [""] and page[member] == items[: len(page[member])]:
                return items  # The server meant "no more pages", and took the empty cursor for the first page.
            items.extend(page[member])
            size += len(msgspec.json.encode(page))
            if len(items) > self._limits.tools or size > self._limits.message_bytes:
                raise invalid_result(f"its {member} are over the limit tools or message_bytes")
            cursor = page.get("nextCursor")
            # Only the modern revision says that an empty cursor is a cursor. Older servers end a list with it.
            if cursor is None or (not cursor and self.version != mcp.MODERN):
                return items
            cursors.append(cursor)
        raise invalid_result(f"its list of {member} does not end")

    async def result_of(self, caller: ToolCaller, method: str, params: Json) -> Json:
        """Return the unchecked result of a request that has no steps before it."""
        async with aclosing(self._exchange(caller, method, params, {}, {})) as messages:
            return [message async for message, _ in messages if message.method is None][-1].result or {}

    def call(self, caller: ToolCaller, server: str, name: str, arguments: Json, headers: dict[str, str]) -> ToolRun:
        params = {"name": name, "arguments": arguments}
        return self.request(caller, server, "tools/call", params, mcp.ToolResult, headers)

    async def request(
        self,
        caller: ToolCaller,
        server: str,
        method: str,
        params: Json,
        kind: type[T],
        headers: dict[str, str] | None = None,
    ) -> Run[T]:
        """Send a request for a caller, and yield its steps. The result is converted to `kind`. Raises Refusal."""
        again: Json = {}
        while True:
            with UpstreamObservation(("tool_server", server), method) as observation:
                exchange = self._exchange(caller, method, params | again, headers or {}, observation.carrier)
                async with aclosing(exchange) as messages:
                    async for message, options in messages:
                        observation.note_response()
                        if message.method and message.id is not None:
                            answers = yield InputRequired({"1": InputRequest(message.method, message.params or {})})
                            await self.transport.post(Message("2.0", message.id, result=(answers or {})["1"]), options)
                        elif notification := _notification_for(caller, message):
                            yield notification
            result = message.result or {}
            if (result_type := result.get("resultType", "complete")) == "complete":
                yield _converted(result, kind, method)
                return
            if result_type != "input_required":
                raise invalid_result("it is a kind of result that the gateway does not pass on")
            answers = yield (step := _converted(result, InputRequired, method))
            given = {"inputResponses": answers or None, "requestState": step.request_state}
            again = {key: value for key, value in given.items() if value is not None}

    async def close(self) -> None:
        await self.transport.close()

    async def _exchange(
        self, caller: ToolCaller, method: str, params: Json, headers: dict[str, str], trace: dict[str, str]
    ) -> AsyncGenerator[tuple[Message, McpSendOptions]]:
        """Yield the server's messages about one request.

        If the session is rejected, retry once with a new handshake.
        """
        for _ in range(2):
            session = await self._session(caller)
            takes_requests = method in ASKING_METHODS and session.version != mcp.MODERN and bool(self._entry.asks)
            options = McpSendOptions(session, caller.mint, headers, takes_requests, trace)
            try:
                await self._lower_log_level(caller, session)
                async with aclosing(self._messages(method, params, options, caller)) as messages:
                    async for message in messages:
                        yield message, options
                return
            except McpSessionRejected:
                self._sessions.pop(self._key(caller), None)
                self.version = self.version if session.id else None
        raise unreachable("it does not take the gateway's requests; is that its MCP endpoint?")

    async def _messages(
        self, method: str, params: Json, options: McpSendOptions, caller: ToolCaller | None = None
    ) -> AsyncGenerator[Message]:
        request_id = secrets.token_hex(8)
        meta: Json = caller.meta | {"progressToken": request_id} if caller and method in ASKING_METHODS else {}
        meta |= options.trace
        if options.session.version == mcp.MODERN:
            meta |= {
                mcp.VERSION_KEY: mcp.MODERN,
                mcp.CAPABILITIES_KEY: mcp.capabilities_of(caller.features if caller else frozenset()),
                f"{mcp.PROTOCOL}clientInfo": GATEWAY_INFO,
            }
            meta |= {f"{mcp.PROTOCOL}logLevel": caller.log_level} if caller and caller.log_level else {}
        request = Message("2.0", request_id, method, params | ({"_meta": meta} if meta else {}))
        async with aclosing(self.transport.exchange(request, options)) as messages:
            async for message in messages:
                if message.method == "ping" and message.id is not None:
                    await self.transport.post(Message("2.0", message.id, result={}), options)
                elif message.method:
                    yield message
                elif message.id != request_id:
                    raise invalid_result("it answers another request")
                elif message.error is not None:
                    raise self._refusal(message.error)
                else:
                    yield message
                    return
        raise unreachable("the stream ended early")

    async def _lower_log_level(self, caller: ToolCaller, session: McpSession) -> None:
        """Have a session send the log messages that the caller wants. Other calls may still want a lower level."""
        level, is_logging = caller.log_level, "logging" in session.description.capabilities
        if (
            level
            and is_logging
            and (session.log_level is None or level in LOG_LEVELS[: LOG_LEVELS.index(session.log_level)])
        ):
            with suppress(Refusal):
                await self._request("logging/setLevel", {"level": level}, McpSendOptions(session, caller.mint))
                session.log_level = level

    async def _session(self, caller: ToolCaller) -> McpSession:
        """Return the caller's session. Over HTTP each caller has its own, so a server's state is not shared."""
        if self.version == mcp.MODERN:
            return McpSession(mcp.MODERN)
        if self.version and (session := self._sessions.get(self._key(caller))):
            return session
        async with self._handshake_lock:
            try:
                async with asyncio.timeout(2 * self._limits.connect_seconds):
                    if self.version is None:
                        self.version = mcp.MODERN if await self._is_modern(caller) else mcp.WITH_HANDSHAKE[0]
                    if self.version == mcp.MODERN:
                        return McpSession(mcp.MODERN)
                    session = self._sessions.get(self._key(caller)) or await self._handshake(caller)
                    self.version = session.version
                    return session
            except (TimeoutError, McpSessionRejected):
                self.version = None
                raise unreachable("it does not answer as an MCP server does; is that its endpoint?") from None

    async def _is_modern(self, caller: ToolCaller) -> bool:
        try:
            async with asyncio.timeout(_PROBE_SHARE * self._limits.connect_seconds):
                found = await self._request("server/discover", {}, McpSendOptions(McpSession(mcp.MODERN), caller.mint))
        except (McpSessionRejected, TimeoutError):
            return False
        except Refusal as refusal:
            if refusal.reason is Reason.UPSTREAM_UNAVAILABLE:
                raise
            return False
        self.description = ServerDescription.of(found)
        return isinstance(versions := found.get("supportedVersions"), list) and mcp.MODERN in versions

    async def _handshake(self, caller: ToolCaller) -> McpSession:
        try:
            return await self._initialize(caller)
        except Refusal as refusal:
            # A program that was slow to start has read the probe by now, and keeps to the probe's revision.
            if refusal.reason is not Reason.UPSTREAM_ERROR or not await self._is_modern(caller):
                raise
        return McpSession(mcp.MODERN)

    async def _initialize(self, caller: ToolCaller) -> McpSession:
        options = McpSendOptions(McpSession(mcp.WITH_HANDSHAKE[0]), caller.mint)
        capabilities: Json = {ask: {} for ask in self._entry.asks}
        params = {"protocolVersion": options.session.version, "capabilities": capabilities, "clientInfo": GATEWAY_INFO}
        found = await self._request("initialize", params, options)
        if found.get("protocolVersion") not in mcp.WITH_HANDSHAKE:
            raise unreachable("it speaks no revision of MCP that the gateway does")
        options.session.version = found["protocolVersion"]
        self.description = options.session.description = ServerDescription.of(found)
        await self.transport.post(Message("2.0", method="notifications/initialized"), options)
        self._sessions[self._key(caller)] = options.session
        return options.session

    async def _request(self, method: str, params: Json, options: McpSendOptions) -> Json:
        async with aclosing(self._messages(method, params, options)) as messages:
            return [message async for message in messages if message.method is None][-1].result or {}

    def _key(self, caller: ToolCaller) -> str:
        return "" if self.transport.is_shared else caller.uid

    def _refusal(self, error: Json) -> Refusal:
        code: int = error["code"] if is_error_code(error.get("code")) else 0
        if code == Reason.INVALID_PARAMS.rpc_code:
            return from_agent_error(UpstreamRpcError(code, error.get("message")), self.hosts or ["localhost"], ())
        if code == mcp.MISSING_CAPABILITY_CODE:
            text = "The tool needs sampling, elicitation or roots, which this caller has not declared or may not give."
            data = error.get("data")
            required = mcp.features_of(data.get("requiredCapabilities") if isinstance(data, dict) else None)
            metadata = {"required": " ".join(sorted(required))}
            return Refusal(Reason.INPUT_NOT_ALLOWED, text, cause="the server misses a capability", metadata=metadata)
        text = f"The tool server failed with error {code}."
        return Refusal(Reason.UPSTREAM_ERROR, text, cause=f"it answered error {code}")


def _notification_for(caller: ToolCaller, message: Message) -> ToolProgress | LogMessage | None:
    with suppress(msgspec.ValidationError):
        if message.method == "notifications/progress":
            return msgspec.convert(message.params, ToolProgress)
        if message.method == "notifications/message":
            logged = msgspec.convert(message.params, LogMessage)
            return logged if caller.wants(logged.level) else None
    return None


def _converted(result: Json, kind: type[T], method: str) -> T:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError:
        raise invalid_result(
            "it is not a tool's result" if method == "tools/call" else f"it is not a result of {method}"
        ) from None
