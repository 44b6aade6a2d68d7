"""An MCP connection agrees on a revision of the protocol with one tool server, and keeps the callers' sessions."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing

import msgspec
from cachetools import LRUCache

from a2a_gateway import __version__
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.config.urls import host_of
from a2a_gateway.errors import Refusal
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp import Json, Message
from a2a_gateway.upstream.mcp.account_login import AccountLogin, CallerLogin
from a2a_gateway.upstream.mcp.errors import McpSessionRejected, ServerError, invalid_result, unreachable
from a2a_gateway.upstream.mcp.process import passed_secrets
from a2a_gateway.upstream.mcp.transport import (
    ASKING_METHODS,
    McpSendOptions,
    McpSession,
    McpTransport,
    ServerDescription,
)

GATEWAY_INFO = {"name": "a2a-gateway", "version": __version__}
_MODERN_META = {mcp.VERSION_KEY: mcp.MODERN, mcp.CAPABILITIES_KEY: {}, f"{mcp.PROTOCOL}clientInfo": GATEWAY_INFO}
_MAX_SESSIONS = 1024
_PROBE_SHARE = 0.5  # A share of connect_seconds. Some older programs never respond to an unknown method.
_WITH_URL_ELICITATION = "2025-11-25"


class McpConnection:
    """An MCP connection sends requests in the server's revision. Over HTTP each caller has a session of its own."""

    def __init__(self, entry: ToolServerEntry, transport: McpTransport, limits: Limits) -> None:
        self._entry, self.transport, self._limits = entry, transport, limits
        self.hosts = [host_of(entry.url)] if entry.url else []
        self.offers_input = bool(entry.asks)
        """Whether the server may ask callers for any kind of input."""
        self.version: str | None = None
        self.description = ServerDescription()
        """What the server said about itself last."""
        self.skips_probe = False
        """Whether the server is a program that exits or falls silent at `server/discover`."""
        self.gives_session_ids = True
        """Whether the server kept a session at the latest handshake. It may, until a handshake shows otherwise."""
        self._has_ignored_probe = False
        self._sessions: LRUCache[str, McpSession] = LRUCache(_MAX_SESSIONS)
        self._handshake_lock = asyncio.Lock()

    async def session(self, uid: str, login: CallerLogin) -> McpSession:
        """Return the session of the caller with this uid, after a handshake if it has none. Raises Refusal."""
        if not isinstance(login, AccountLogin):
            return self._known_session(uid) or await self._handshake(uid, login)
        # This comes first, so that a person without a token neither holds up a handshake nor fails the probe.
        connection_id = (await login.token()).connection_id
        if (earlier := self._sessions.get(uid)) and earlier.connection_id != connection_id:
            self.drop(uid, earlier)
            if earlier.stream:
                earlier.stream.close()
        session = self._known_session(uid) or await self._handshake(uid, login)
        session.connection_id = session.connection_id or connection_id
        return session

    def _known_session(self, uid: str) -> McpSession | None:
        if self.version == mcp.MODERN:
            return McpSession(mcp.MODERN)
        return self._sessions.get(self._key(uid)) if self.version else None

    async def _handshake(self, uid: str, login: CallerLogin) -> McpSession:
        async with self._handshake_lock:
            while True:
                try:
                    async with asyncio.timeout(2 * self._limits.connect_seconds):
                        session = await self._negotiate(uid, login)
                    self.version, self.gives_session_ids = session.version, bool(session.id or session.message_url)
                    return session
                except (TimeoutError, McpSessionRejected):
                    self.version = None
                    if self.skips_probe or not self._has_ignored_probe:
                        raise unreachable("it does not answer as an MCP server does; is that its endpoint?") from None
                self.skips_probe = True  # The probe may have ended the program's reading of its input.
                await self.transport.restart()

    def drop(self, uid: str, session: McpSession) -> None:
        if self._sessions.get(self._key(uid)) is session:
            del self._sessions[self._key(uid)]

    def note_rejection(self, uid: str, session: McpSession) -> None:
        """Drop a session that the server has rejected. If it had no id, the fault may be in its revision."""
        self.drop(uid, session)
        self.version = self.version if session.id else None

    def request(self, method: str, params: Json, options: McpSendOptions, meta: Json | None = None) -> "PendingRequest":
        """Return a request that is sent when its first message is awaited."""
        request_id = os.urandom(8).hex()
        own = _MODERN_META if options.session.version == mcp.MODERN else {}
        meta = {**own, **(meta or {}), **options.trace}
        if method in ASKING_METHODS:
            meta["progressToken"] = request_id
        request = Message("2.0", request_id, method, {**params, "_meta": meta} if meta else params)
        return PendingRequest(self, request_id, options, self.transport.exchange(request, options))

    async def result(self, method: str, params: Json, options: McpSendOptions) -> Json:
        async with aclosing(self.request(method, params, options)) as request:
            while (message := await request.next()).method:
                pass
        return message.result or {}

    def error_from(self, error: Json) -> ServerError:
        return ServerError(error, self.hosts, [*self.transport.secrets, *passed_secrets(self._entry)])

    async def _negotiate(self, uid: str, login: CallerLogin) -> McpSession:
        pinned = self._entry.protocol_version
        may_be_modern = pinned is None and self._entry.transport != "sse"
        if mcp.MODERN in (pinned, self.version):
            return McpSession(mcp.MODERN)
        if self.version is None and may_be_modern and not self.skips_probe and await self._is_modern(login):
            return McpSession(mcp.MODERN)
        if session := self._sessions.get(self._key(uid)):
            return session
        try:
            session = self._sessions[self._key(uid)] = await self._initialize(login)
        except ServerError:
            # A program that was slow to start has read the probe by now, and keeps to the probe's revision.
            if not (may_be_modern and await self._is_modern(login)):
                raise
            self.skips_probe = False
            return McpSession(mcp.MODERN)
        self.skips_probe |= self._has_ignored_probe
        return session

    async def _is_modern(self, login: CallerLogin) -> bool:
        """Probe the server. Older servers fail at this in every possible way, so no failure is final."""
        try:
            async with asyncio.timeout(_PROBE_SHARE * self._limits.connect_seconds):
                found = await self.result("server/discover", {}, McpSendOptions(McpSession(mcp.MODERN), login))
        except (Refusal, McpSessionRejected, TimeoutError) as error:
            self._has_ignored_probe = self.transport.is_shared and not isinstance(error, ServerError)
            return False
        self._has_ignored_probe = False
        if is_modern := isinstance(versions := found.get("supportedVersions"), list) and mcp.MODERN in versions:
            self.description = ServerDescription.of(found)
        return is_modern

    async def _initialize(self, login: CallerLogin) -> McpSession:
        session = McpSession(self._entry.protocol_version or mcp.WITH_HANDSHAKE[0])
        options, capabilities = McpSendOptions(session, login), dict[str, Json]({ask: {} for ask in self._entry.asks})
        if "elicitation" in capabilities and session.version >= _WITH_URL_ELICITATION:
            capabilities["elicitation"] = {"form": {}, "url": {}}
        params = {"protocolVersion": session.version, "capabilities": capabilities, "clientInfo": GATEWAY_INFO}
        try:
            found = await self.result("initialize", params, options)
            if (agreed := found.get("protocolVersion")) not in mcp.WITH_HANDSHAKE:
                raise unreachable("it speaks no revision of MCP that the gateway does")
            if self._entry.protocol_version not in (None, agreed):
                raise unreachable(f"it speaks MCP {agreed}, and protocol_version is {session.version}")
            session.version, session.description = found["protocolVersion"], ServerDescription.of(found)
            await self.transport.post(Message("2.0", method="notifications/initialized"), options)
        except BaseException:
            if session.stream:
                session.stream.close()
            raise
        self.description = session.description
        return session

    def _key(self, uid: str) -> str:
        return "" if self.transport.is_shared else uid


class PendingRequest(msgspec.Struct, eq=False):
    """A pending request reads the messages about one request to a server, its result last. It must be closed."""

    _connection: McpConnection
    _id: str
    options: McpSendOptions
    _messages: AsyncGenerator[Message]

    async def next(self) -> Message:
        """Return a message that has a method, or else the result. Raises Refusal or McpSessionRejected."""
        login = self.options.login
        async for received in self._messages:
            message = await login.without_secrets(received) if isinstance(login, AccountLogin) else received
            if message.method == "ping" and message.id is not None:
                await self.answer(message, {})
            elif message.method:
                return message
            elif message.error is not None and message.id in (self._id, None):
                raise self._connection.error_from(message.error)
            elif message.id != self._id:
                raise invalid_result("it answers another request")
            else:
                return message
        raise unreachable("the stream ended early")

    async def answer(self, asked: Message, result: Json) -> None:
        await self._connection.transport.post(Message("2.0", asked.id, result=result), self.options)

    def aclose(self) -> Awaitable[None]:
        return self._messages.aclose()
