"""The MCP client talks to one tool server, in whichever revision of the protocol the server supports."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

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
from a2a_gateway.upstream.mcp.transport import McpSendOptions, McpSession, McpSessionRejected, McpTransport

GATEWAY_INFO = {"name": "a2a-gateway", "version": __version__}
_MAX_SESSIONS = 1024
_MAX_PAGES = 1000
_MISSING_CAPABILITY = -32021
_PROBE_SHARE = 0.5  # A share of connect_seconds. Some older programs never respond to an unknown method.


@dataclass(frozen=True)
class ToolCaller:
    """A tool caller is the party for whom the client sends a request: its uid, and how to mint its token."""

    uid: str
    mint: Callable[[], str]
    features: frozenset[str] = frozenset()
    """The kinds of input that the server may request from the caller."""
    meta: Json = field(default_factory=dict)


class ToolProgress(msgspec.Struct, omit_defaults=True):
    """Tool progress is the content of an MCP progress notification."""

    progress: float
    total: float | None = None
    message: str | None = None


class InputRequest(msgspec.Struct):
    """An input request is a tool's request for sampling, elicitation or roots."""

    method: str
    params: Json = {}


class InputRequired(msgspec.Struct, rename="camel"):
    """Input required is a step of a tool call at which the tool waits for responses to its input requests."""

    input_requests: dict[str, InputRequest] = {}
    request_state: str | None = None


_RESULT_TYPES: dict[str, Any] = {"complete": mcp.ToolResult, "input_required": InputRequired}
ToolRun = AsyncGenerator[ToolProgress | InputRequired | mcp.ToolResult, dict[str, Json] | None]
"""The steps of one tool call, ending with its result. After each `InputRequired`, send it the responses."""


class McpClient:
    """The MCP client lists and calls the tools of one server, and keeps the sessions that older revisions need."""

    is_dormant = False

    def __init__(self, entry: ToolServerEntry, transport: McpTransport, limits: Limits) -> None:
        self._entry, self.transport, self._limits = entry, transport, limits
        self.hosts = [host_of(entry.url)] if entry.url else []
        self.version: str | None = None
        self._sessions: LRUCache[str, McpSession] = LRUCache(_MAX_SESSIONS)
        self._handshake_lock = asyncio.Lock()

    async def list_tools(self, caller: ToolCaller) -> list[Any]:
        tools: list[Any] = []
        params: Json = {}
        size = 0
        try:
            for _ in range(_MAX_PAGES):
                async with aclosing(self._exchange(caller, "tools/list", params, {}, {})) as messages:
                    page = [message async for message, _ in messages if message.method is None][-1].result or {}
                if not isinstance(page.get("tools"), list):
                    raise invalid_result("it is not a list of tools")
                tools.extend(page["tools"])
                size += len(msgspec.json.encode(page))
                if len(tools) > self._limits.tools or size > self._limits.message_bytes:
                    raise invalid_result("its tools are over the limit tools or message_bytes")
                if not (cursor := page.get("nextCursor")):
                    return tools
                params = {"cursor": cursor}
            raise invalid_result("its list of tools does not end")
        except Refusal:
            self.version = None  # The server may have been replaced by one of another revision.
            raise

    async def call(
        self, caller: ToolCaller, server: str, name: str, arguments: Json, headers: dict[str, str]
    ) -> ToolRun:
        params: Json = {"name": name, "arguments": arguments}
        while True:
            with UpstreamObservation(("tool_server", server), "tools/call") as observation:
                async with aclosing(
                    self._exchange(caller, "tools/call", params, headers, observation.carrier)
                ) as messages:
                    async for message, options in messages:
                        observation.note_response()
                        if message.method == "notifications/progress":
                            with suppress(msgspec.ValidationError):
                                yield msgspec.convert(message.params, ToolProgress)
                        elif message.method and message.id is not None:
                            answers = yield InputRequired({"1": InputRequest(message.method, message.params or {})})
                            await self.transport.post(Message("2.0", message.id, result=(answers or {})["1"]), options)
            result = message.result or {}
            kind = str(result.get("resultType", "complete"))
            try:
                step = msgspec.convert(result, _RESULT_TYPES.get(kind, mcp.ToolResult))
            except msgspec.ValidationError:
                raise invalid_result("it is not a tool's result") from None
            if kind not in _RESULT_TYPES:
                raise invalid_result("it is a kind of result that the gateway does not pass on")
            answers = yield step
            if not isinstance(step, InputRequired):
                return
            again = {"inputResponses": answers or None, "requestState": step.request_state}
            params = {"name": name, "arguments": arguments}
            params |= {key: value for key, value in again.items() if value is not None}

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
            takes_requests = method == "tools/call" and session.version != mcp.MODERN and bool(self._entry.asks)
            options = McpSendOptions(session, caller.mint, headers, takes_requests, trace)
            try:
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
        meta: Json = caller.meta | {"progressToken": request_id} if caller and method == "tools/call" else {}
        meta |= options.trace
        if options.session.version == mcp.MODERN:
            meta |= {
                mcp.VERSION_KEY: mcp.MODERN,
                mcp.CAPABILITIES_KEY: mcp.capabilities_of(caller.features if caller else frozenset()),
                f"{mcp.PROTOCOL}clientInfo": GATEWAY_INFO,
            }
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
        if code == _MISSING_CAPABILITY:
            text = "The tool needs sampling, elicitation or roots, which this caller has not declared or may not give."
            return Refusal(Reason.INPUT_NOT_ALLOWED, text, cause="the server misses a capability")
        text = f"The tool server failed with error {code}."
        return Refusal(Reason.UPSTREAM_ERROR, text, cause=f"it answered error {code}")
