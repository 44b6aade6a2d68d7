"""The HTTP endpoint sends the requests of both HTTP transports, and turns their failures into refusals."""

from contextlib import ExitStack
from typing import Self

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.errors import Refusal
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, RequestNotSent, UpstreamSilent
from a2a_gateway.net.http_events import ResponseEvents
from a2a_gateway.net.http_response import HttpResponse
from a2a_gateway.protocol import sse
from a2a_gateway.protocol.mcp import Message
from a2a_gateway.upstream.credentials import CredentialError, UpstreamCredentials
from a2a_gateway.upstream.errors import timed_out
from a2a_gateway.upstream.mcp.account_login import (
    AccountLogin,
    AccountToken,
    CallerLogin,
    challenge_parameters,
    scopes_in,
)
from a2a_gateway.upstream.mcp.errors import NotDelivered, invalid_result, unreachable
from a2a_gateway.upstream.mcp.transport import McpSendOptions, SentLogin

OPENING_METHODS = ("initialize", "server/discover")
_JSON_TYPE = {"Content-Type": "application/json"}


class ToolServerResponse:
    """A tool server response is an HTTP response whose failures are refusals. It must be closed."""

    __slots__ = ("_events", "_http", "_limits", "headers", "is_stream", "status")

    def __init__(self, http: HttpResponse, limits: Limits) -> None:
        self._http, self._limits, self.status, self.headers = http, limits, http.status, http.headers
        self.is_stream = http.status == 200 and http.content_type == sse.MEDIA_TYPE
        self._events: ResponseEvents | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        (self._events or self._http).close()

    async def read(self, *, uses_budget: bool = True) -> bytes:
        try:
            return await self._http.read(self._limits.message_bytes, uses_budget=uses_budget)
        except (HttpFailure, BodyTooLarge) as error:
            raise _refusal_for(error, self._limits) from None

    async def read_start(self, max_bytes: int) -> bytes:
        """Return the first bytes of the body that arrive."""
        try:
            while (piece := self._http.take(max_bytes)) == b"":
                if not self._http.unread:
                    await self._http.arrival()
        except HttpFailure as error:
            raise _refusal_for(error, self._limits) from None
        return bytes(piece or b"")

    async def next_event(self, reader: sse.SseReader, *, uses_budget: bool = True, also: bytes = b"") -> bytes | None:
        """Return the next event that has a message, or is named `also`. The official clients skip any other."""
        events = self._events = self._events or ResponseEvents(self._http, reader, uses_budget=uses_budget)
        try:
            while event := await events.next():
                if reader.event_name in (b"", b"message", also) or b'"jsonrpc"' in event:
                    break
        except (HttpFailure, sse.EventTooLarge) as error:
            raise _refusal_for(error, self._limits) from None
        return event


class McpHttpEndpoint:
    """An MCP HTTP endpoint is a tool server's URL, with the credentials that the gateway sends there."""

    def __init__(
        self, entry: ToolServerEntry, credentials: UpstreamCredentials, session: HttpClient, limits: Limits
    ) -> None:
        self.url, self._sends_token = entry.url or "", entry.send_token
        self._credentials, self._session, self._limits = credentials, session, limits
        self._login: dict[str, str] = {}

    @property
    def secrets(self) -> list[str]:
        """The credentials that were sent last, without a prefix such as `Bearer`."""
        return [value.rpartition(" ")[2] for value in self._login.values()]

    async def send(
        self, message: Message | None, options: McpSendOptions, headers: dict[str, str], url: str | None = None
    ) -> ToolServerResponse:
        """POST a message, or without one GET a stream. Raises Refusal."""
        is_request = message is not None and message.method is not None and message.id is not None
        method, body = ("POST", msgspec.json.encode(message)) if message else ("GET", b"")
        headers = (headers | _JSON_TYPE if message else headers) | options.trace
        # After a 401 to a person's token, only a request that opens a session or a stream is repeated.
        may_repeat = options.sent_login is None and (message is None or message.method in OPENING_METHODS)
        is_tested_later = options.sent_login is not None and options.sent_login.headers is None
        try:
            while True:
                login = options.sent_login or SentLogin()
                if login.headers is None:
                    login.headers, login.token = await self._current_login(options.login, is_request=is_request)
                response = await self._session.request(
                    method,
                    url or self.url,
                    headers | login.headers,
                    body,
                    self._credentials.tls(),
                    may_be_silent=options.may_be_silent,
                )
                if response.status not in (401, 403):
                    return ToolServerResponse(response, self._limits)
                with ExitStack() as unless_returned:
                    unless_returned.enter_context(response)
                    account = options.login if isinstance(options.login, AccountLogin) else None
                    if account and is_request and (scopes := _missing_scopes(response)):
                        raise account.needed(scopes)
                    if response.status == 401 and not is_tested_later:
                        if account and login.token:
                            await account.replace(login.token)
                            if may_repeat:
                                may_repeat = False
                                continue
                        else:
                            self._credentials.forget(login.headers)
                    unless_returned.pop_all()
                return ToolServerResponse(response, self._limits)
        except (CredentialError, RequestNotSent) as error:
            raise (NotDelivered if is_request else unreachable)(str(error)) from None
        except HttpFailure as error:
            raise _refusal_for(error, self._limits) from None

    async def _current_login(
        self, login: CallerLogin, *, is_request: bool
    ) -> tuple[dict[str, str], AccountToken | None]:
        """Return the headers that authenticate a request now, and the person's token if they carry one."""
        if isinstance(login, AccountLogin):
            try:
                token = await login.token()
            except Refusal as refusal:
                if is_request:
                    raise
                raise unreachable(refusal.cause or "") from None  # The call that this belongs to may have run.
            return {"Authorization": f"Bearer {token.text}"}, token
        headers = await self._credentials.headers() if self._credentials.has_own else {}
        if not headers and self._sends_token:
            headers = {"Authorization": f"Bearer {login()}"}
        self._login = headers
        return headers, None


def _missing_scopes(response: HttpResponse) -> tuple[str, ...]:
    challenge = challenge_parameters(response.headers.get("WWW-Authenticate", ""))
    lacks_scope = response.status == 403 and challenge.get("error") == "insufficient_scope"
    return scopes_in(challenge.get("scope", "")) if lacks_scope else ()


def _refusal_for(error: HttpFailure | BodyTooLarge | sse.EventTooLarge, limits: Limits) -> Refusal:
    if isinstance(error, UpstreamSilent):
        return timed_out("tool server", limits.upstream_silence_seconds)
    if isinstance(error, HttpFailure):
        return unreachable(str(error))
    return invalid_result(f"it is over the limit message_bytes ({limits.message_bytes})")
