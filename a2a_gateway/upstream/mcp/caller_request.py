"""A request for one caller, which is sent in that caller's session."""

from contextlib import suppress

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp import Json, Message
from a2a_gateway.upstream.mcp.account_login import AccountNeeded, CallerLogin
from a2a_gateway.upstream.mcp.connection import McpConnection, PendingRequest
from a2a_gateway.upstream.mcp.errors import McpSessionRejected, NotDelivered, ServerError
from a2a_gateway.upstream.mcp.transport import ASKING_METHODS, McpSendOptions, McpSession

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


class ToolDelivery(msgspec.Struct):
    """A tool delivery records whether a tool call got so far that the server may have run the tool."""

    may_have_run: bool = False


class ToolCaller(msgspec.Struct, frozen=True):
    """A tool caller is the party for whom the client sends a request: its uid, and how it gets its token."""

    uid: str
    login: CallerLogin
    features: frozenset[str] = frozenset()
    """The kinds of input that the server may request from the caller."""
    meta: Json = {}
    log_level: str | None = None
    """The lowest of the `LOG_LEVELS` that the caller wants, or None for no log messages."""
    delivery: ToolDelivery = msgspec.field(default_factory=ToolDelivery)

    def wants(self, level: str) -> bool:
        return self.log_level is not None and level in LOG_LEVELS[LOG_LEVELS.index(self.log_level) :]


class CallerRequest(msgspec.Struct, eq=False):
    """A caller request reads the server's messages about one request. It must be closed.

    This is the only place that sends a request again: once, in a new session, if the server has proved not to have
    run it.
    """

    _connection: McpConnection
    _caller: ToolCaller
    _method: str
    _params: Json
    _headers: dict[str, str] = {}
    _trace: dict[str, str] = {}
    _pending: PendingRequest | None = None
    _had_run: bool = False
    _was_rejected: bool = False

    async def next(self) -> Message:
        """Return a message that has a method, or else the result. The first use sends the request. Raises Refusal."""
        caller = self._caller
        while True:
            if pending := self._pending:
                session = pending.options.session
            else:
                session = await self._connection.session(caller.uid, caller.login)
                self._had_run = caller.delivery.may_have_run
            try:
                if not pending:
                    if caller.log_level:
                        await lower_log_level(self._connection, caller, session)
                    caller.delivery.may_have_run |= self._method == "tools/call"
                    pending = self._pending = self._in_session(session)
                return await pending.next()
            except McpSessionRejected as rejection:
                caller.delivery.may_have_run = self._had_run
                await self.aclose()
                self._connection.note_rejection(caller.uid, session)
                if self._was_rejected:
                    cause = "it does not take the gateway's requests; is that its MCP endpoint?"
                    status = rejection.status
                    raise NotDelivered("it answered HTTP 401" if status == 401 else cause, status) from None
                self._was_rejected = True
            except (NotDelivered, AccountNeeded, ServerError) as refusal:
                if not isinstance(refusal, ServerError) or refusal.is_before_running:
                    caller.delivery.may_have_run = self._had_run
                raise

    async def answer(self, asked: Message, result: Json) -> None:
        """Answer a request that `next` has returned."""
        if self._pending:
            await self._pending.answer(asked, result)

    async def aclose(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            await pending.aclose()

    def _in_session(self, session: McpSession) -> PendingRequest:
        caller, may_ask, is_modern = self._caller, self._method in ASKING_METHODS, session.version == mcp.MODERN
        meta = dict(caller.meta) if may_ask else {}
        if is_modern and caller.features:
            meta[mcp.CAPABILITIES_KEY] = mcp.capabilities_of(caller.features)
        if is_modern and caller.log_level:
            meta[mcp.LOG_LEVEL_KEY] = caller.log_level
        takes_requests = may_ask and not is_modern and self._connection.offers_input
        options = McpSendOptions(session, caller.login, self._headers, takes_requests, self._trace)
        return self._connection.request(self._method, self._params, options, meta)


async def lower_log_level(connection: McpConnection, caller: ToolCaller, session: McpSession) -> None:
    """Have a session send the log messages that the caller wants. Other calls may still want a lower level."""
    if (level := caller.log_level) is None or "logging" not in session.description.capabilities:
        return
    if session.log_level is None or LOG_LEVELS.index(level) < LOG_LEVELS.index(session.log_level):
        with suppress(Refusal):
            await connection.result("logging/setLevel", {"level": level}, McpSendOptions(session, caller.login))
            session.log_level = level
