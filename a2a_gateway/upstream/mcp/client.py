"""Speaking to one tool server in whichever revision it knows."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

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
from a2a_gateway.upstream.mcp.transport import (
    McpSendOptions,
    McpSession,
    McpSessionRejected,
    McpTransport,
    invalid_result,
    unreachable,
)

GATEWAY_INFO = {"name": "a2a-gateway", "version": __version__}
_MOST_SESSIONS = 1024
_MOST_PAGES = 1000
_PROBE_SHARE = 0.5  # Of connect_seconds. Some older programs do not answer a method that they don't know.


@dataclass(frozen=True)
class ToolCaller:
    uid: str
    mint: Callable[[], str]
    features: frozenset[str] = frozenset()
    """What the server may ask of it."""
    meta: Json = field(default_factory=dict)


class ToolProgress(msgspec.Struct, omit_defaults=True):
    progress: float
    total: float | None = None
    message: str | None = None


class InputRequest(msgspec.Struct):
    method: str
    params: Json = {}


class InputRequired(msgspec.Struct, rename="camel"):
    input_requests: dict[str, InputRequest] = {}
    request_state: str | None = None


ToolRun = AsyncGenerator[ToolProgress | InputRequired | mcp.ToolResult, dict[str, Json] | None]
"""Send it the answers after each Asks. Its last step is the result."""


class McpClient:
    is_dormant = False

    def __init__(self, entry: ToolServerEntry, transport: McpTransport, limits: Limits) -> None:
        self._entry, self.transport, self._limits = entry, transport, limits
        self.hosts = [host_of(entry.url)] if entry.url else []
        self.version: str | None = None
        self._sessions: dict[str, McpSession] = {}
        self._greeting = asyncio.Lock()

    async def list_tools(self, caller: ToolCaller) -> list[Any]:
        tools: list[Any] = []
        params: Json = {}
        size = 0
        try:
            for _ in range(_MOST_PAGES):
                async with aclosing(self._talk(caller, "tools/list", params, {}, {})) as messages:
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
            self.version = None  # It may have been replaced by one of another revision.
            raise

    async def call(
        self, caller: ToolCaller, server: str, name: str, arguments: Json, headers: dict[str, str]
    ) -> ToolRun:
        params: Json = {"name": name, "arguments": arguments}
        while True:
            with UpstreamObservation(("tool_server", server), "tools/call") as hop:
                async with aclosing(self._talk(caller, "tools/call", params, headers, hop.carrier)) as messages:
                    async for message, how in messages:
                        hop.note_response()
                        if message.method == "notifications/progress":
                            with suppress(msgspec.ValidationError):
                                yield msgspec.convert(message.params, ToolProgress)
                        elif message.method and message.id is not None:
                            answers = yield InputRequired({"1": InputRequest(message.method, message.params or {})})
                            await self.transport.post(Message("2.0", message.id, result=(answers or {})["1"]), how)
            result = message.result or {}
            kind = result.get("resultType", "complete")
            try:
                step = (
                    msgspec.convert(result, InputRequired)
                    if kind == "input_required"
                    else msgspec.convert(result, mcp.ToolResult)
                )
            except msgspec.ValidationError:
                raise invalid_result("it is not a tool's result") from None
            if kind not in ("complete", "input_required"):
                raise invalid_result("it is a kind of result that the gateway does not pass on")
            answers = yield step
            if not isinstance(step, InputRequired):
                return
            again = {"inputResponses": answers or None, "requestState": step.request_state}
            params = {"name": name, "arguments": arguments} | {
                key: value for key, value in again.items() if value is not None
            }

    async def close(self) -> None:
        await self.transport.close()

    async def _talk(
        self, caller: ToolCaller, method: str, params: Json, headers: dict[str, str], trace: dict[str, str]
    ) -> AsyncGenerator[tuple[Message, McpSendOptions]]:
        """A request that was turned away unread is sent once more, after a new greeting."""
        for _ in range(2):
            session = await self._session(caller)
            takes_requests = method == "tools/call" and session.version != mcp.MODERN and bool(self._entry.asks)
            how = McpSendOptions(session, caller.mint, headers, takes_requests, trace)
            try:
                async with aclosing(self._messages(method, params, how, caller)) as messages:
                    async for message in messages:
                        yield message, how
                return
            except McpSessionRejected:
                self._sessions.pop(self._key(caller), None)
                self.version = self.version if session.id else None
        raise unreachable("it does not take the gateway's requests; is that its MCP endpoint?")

    async def _messages(
        self, method: str, params: Json, how: McpSendOptions, caller: ToolCaller | None = None
    ) -> AsyncGenerator[Message]:
        request_id = secrets.token_hex(8)
        meta: Json = caller.meta | {"progressToken": request_id} if caller and method == "tools/call" else {}
        meta |= how.trace
        if how.session.version == mcp.MODERN:
            meta |= {
                mcp.VERSION_KEY: mcp.MODERN,
                mcp.CAPABILITIES_KEY: mcp.capabilities_of(caller.features if caller else frozenset()),
                f"{mcp.PROTOCOL}clientInfo": GATEWAY_INFO,
            }
        request = Message("2.0", request_id, method, params | ({"_meta": meta} if meta else {}))
        async with aclosing(self.transport.exchange(request, how)) as messages:
            async for message in messages:
                if message.method == "ping" and message.id is not None:
                    await self.transport.post(Message("2.0", message.id, result={}), how)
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
        """Over HTTP each caller has its own, so that what a server keeps for one does not reach another."""
        if self.version == mcp.MODERN:
            return McpSession(mcp.MODERN)
        if self.version and (session := self._sessions.get(self._key(caller))):
            return session
        async with self._greeting:
            try:
                async with asyncio.timeout(2 * self._limits.connect_seconds):
                    if self.version is None:
                        self.version = mcp.MODERN if await self._is_modern(caller) else mcp.WITH_HANDSHAKE[0]
                    if self.version == mcp.MODERN:
                        return McpSession(mcp.MODERN)
                    session = self._sessions.get(self._key(caller)) or await self._shake_hands(caller)
                    self.version = session.version
                    return session
            except (TimeoutError, McpSessionRejected):
                self.version = None
                raise unreachable("it does not answer as an MCP server does; is that its endpoint?") from None

    async def _is_modern(self, caller: ToolCaller) -> bool:
        try:
            async with asyncio.timeout(_PROBE_SHARE * self._limits.connect_seconds):
                found = await self._ask("server/discover", {}, McpSendOptions(McpSession(mcp.MODERN), caller.mint))
        except (McpSessionRejected, TimeoutError):
            return False
        except Refusal as refusal:
            if refusal.reason is Reason.UPSTREAM_UNAVAILABLE:
                raise
            return False
        return isinstance(versions := found.get("supportedVersions"), list) and mcp.MODERN in versions

    async def _shake_hands(self, caller: ToolCaller) -> McpSession:
        try:
            return await self._initialize(caller)
        except Refusal as refusal:
            # A program that was slow to start has read the probe by now, and holds to the probe's revision.
            if refusal.reason is not Reason.UPSTREAM_ERROR or not await self._is_modern(caller):
                raise
        return McpSession(mcp.MODERN)

    async def _initialize(self, caller: ToolCaller) -> McpSession:
        how = McpSendOptions(McpSession(mcp.WITH_HANDSHAKE[0]), caller.mint)
        capabilities: Json = {ask: {} for ask in self._entry.asks}
        found = await self._ask(
            "initialize",
            {"protocolVersion": how.session.version, "capabilities": capabilities, "clientInfo": GATEWAY_INFO},
            how,
        )
        if found.get("protocolVersion") not in mcp.WITH_HANDSHAKE:
            raise unreachable("it speaks no revision of MCP that the gateway does")
        how.session.version = found["protocolVersion"]
        await self.transport.post(Message("2.0", method="notifications/initialized"), how)
        if len(self._sessions) >= _MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        self._sessions[self._key(caller)] = how.session
        return how.session

    async def _ask(self, method: str, params: Json, how: McpSendOptions) -> Json:
        async with aclosing(self._messages(method, params, how)) as messages:
            return [message async for message in messages if message.method is None][-1].result or {}

    def _key(self, caller: ToolCaller) -> str:
        return "" if self.transport.is_shared else caller.uid

    def _refusal(self, error: Json) -> Refusal:
        code: int = error["code"] if is_error_code(error.get("code")) else 0
        if code == Reason.INVALID_PARAMS.rpc_code:
            return from_agent_error(UpstreamRpcError(code, error.get("message")), self.hosts or ["localhost"], ())
        if code == -32021:
            message = (
                "The tool needs sampling, elicitation or roots, which this caller has not declared or may not give."
            )
            return Refusal(Reason.INPUT_NOT_ALLOWED, message, cause="the server misses a capability")
        return Refusal(
            Reason.UPSTREAM_ERROR, f"The tool server failed with error {code}.", cause=f"it answered error {code}"
        )
