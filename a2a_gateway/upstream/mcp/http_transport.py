"""This module implements the client side of MCP's streamable HTTP transport."""

import asyncio
import itertools
import re
import secrets
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing, asynccontextmanager, suppress

from msgspec.structs import replace

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import mcp, sse
from a2a_gateway.upstream.errors import timed_out
from a2a_gateway.upstream.mcp.errors import McpSessionRejected, refusal_for_status, unreachable
from a2a_gateway.upstream.mcp.http_endpoint import OPENING_METHODS, McpHttpEndpoint, ToolServerResponse
from a2a_gateway.upstream.mcp.listener import NotificationListener
from a2a_gateway.upstream.mcp.session_stream import SessionStream
from a2a_gateway.upstream.mcp.transport import ASKING_METHODS, McpSendOptions, SentLogin, cancellation_of, read_message
from a2a_gateway.upstream.refresh import BackgroundTasks

_ACCEPTED = f"application/json, {sse.MEDIA_TYPE}"
_CANCELLATIONS_AT_ONCE = 16  # Each holds a socket while the server hangs, and counts in no caller's open_calls.
_SIDE_STREAM_SECONDS = 1  # Some servers send no headers until they have an event.
_LOST_SESSION = (400, 401, 404)  # The specification says 404. Servers in use also say the other two.
_BETWEEN_MESSAGES, _MAX_JSON_LINES = re.compile(rb"\n(?=\{)"), 1000
_DEFAULT_RETRY_SECONDS, _MIN_RETRY_SECONDS, _MAX_FAILED_RESUMES = 1, 0.05, 3


class HttpTransportBase:
    """The HTTP transport base has what both HTTP transports do alike, such as cancelling an abandoned request."""

    is_shared = False

    def __init__(self, endpoint: McpHttpEndpoint, limits: Limits) -> None:
        self._endpoint, self._limits = endpoint, limits
        self._tasks, self._may_cancel = BackgroundTasks(), asyncio.Semaphore(_CANCELLATIONS_AT_ONCE)

    @property
    def secrets(self) -> list[str]:
        return self._endpoint.secrets

    async def post(self, message: mcp.Message, options: McpSendOptions) -> None:
        with await self._send(message, options):
            pass

    def post_later(self, message: mcp.Message, options: McpSendOptions) -> None:
        async def post() -> None:
            with suppress(Refusal, TimeoutError):
                async with asyncio.timeout(self._limits.connect_seconds), self._may_cancel:
                    await self.post(message, options)

        self._tasks.start(post())

    async def restart(self) -> None:
        """Do nothing, because the gateway does not run the server."""

    async def close(self) -> None:
        """End the streams and cancellations. The connections belong to the gateway's shared pool, and stay open."""
        await self._tasks.close()

    def exchange(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        messages = self._messages_about(request, options)
        if options.session.version != mcp.MODERN and request.method in ASKING_METHODS:
            return self._cancelling_if_abandoned(request, options, messages)
        return messages

    @abstractmethod
    def _messages_about(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        """Send the request, and yield what the server says about it."""

    async def _cancelling_if_abandoned(
        self, request: mcp.Message, options: McpSendOptions, messages: AsyncGenerator[mcp.Message]
    ) -> AsyncGenerator[mcp.Message]:
        """In older revisions, a disconnect cancels nothing."""
        is_running = True
        try:
            async with aclosing(messages):
                async for message in messages:
                    is_running &= message.method is not None
                    yield message
        except McpSessionRejected:
            is_running = False
            raise
        finally:
            if is_running:
                self.post_later(cancellation_of(request), options)

    def _send(
        self, message: mcp.Message | None, options: McpSendOptions, last_event_id: str | None = None
    ) -> Awaitable[ToolServerResponse]:
        """POST a message in the session, or without one GET the session's stream."""
        session = options.session
        headers = {"Accept": _ACCEPTED}
        if not (message and message.method == "initialize"):
            headers[mcp.VERSION_HEADER] = session.version
        if message and session.version == mcp.MODERN:
            headers |= mcp.routing_headers(message) | options.headers
        if session.id:
            headers[mcp.SESSION_HEADER] = session.id
        if last_event_id:
            headers["Last-Event-ID"] = last_event_id
        return self._endpoint.send(message, options, headers, session.message_url)

    async def _is_session_lost(self, request: mcp.Message, options: McpSendOptions, status: int) -> bool:
        """Return whether a status proves that the server turned a request away for its session, login or revision.

        A server may also answer 400 or 401 after it has run a tool. So a harmless request must be turned away too,
        with the very credential that `options.sent_login` has kept.
        """
        if status not in _LOST_SESSION or request.method in OPENING_METHODS:
            return False
        if status == 404 and (options.session.id or options.session.message_url):
            return True
        is_modern = options.session.version == mcp.MODERN
        method, params = ("server/discover", {"_meta": request.meta}) if is_modern else ("ping", None)
        check = mcp.Message("2.0", secrets.token_hex(8), method, params)
        alike = McpSendOptions(options.session, options.login, sent_login=options.sent_login)
        with suppress(Refusal), await self._send(check, alike) as response:
            # A server that does not know the method says nothing about the session.
            return response.status == status and b"-32601" not in await response.read_start(1024)
        return False


class McpHttpTransport(HttpTransportBase):
    """The MCP HTTP transport sends each message to a tool server in an HTTP request of its own."""

    def _messages_about(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        read = self._with_side_stream if options.takes_requests and options.session.id else self._responses
        return read(request, options)

    @asynccontextmanager
    async def listening(self, listener: NotificationListener, options: McpSendOptions) -> AsyncIterator[bool]:
        stream = self._side_stream(options)
        with stream.listening(listener):
            await _wait_until_open(stream)
            if stream.failure:
                raise stream.failure
            yield not stream.has_ended

    async def _responses(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        reader = content = None
        uses_budget = request.method not in ("tools/list", "prompts/list")
        is_opening, can_resume = request.method in OPENING_METHODS, options.session.version != mcp.MODERN
        sending = options if is_opening else replace(options, sent_login=SentLogin())
        try:
            with await self._send(request, sending) as response:
                if request.method == "initialize":
                    given = response.headers.get(mcp.SESSION_HEADER, "")
                    options.session.id = given if given.isascii() and given.isprintable() else None
                if response.is_stream:
                    reader = sse.SseReader(self._limits.message_bytes)
                    while event := await response.next_event(reader, uses_budget=uses_budget):
                        yield await read_message(event, self._limits)
                else:
                    content = await response.read(uses_budget=uses_budget)
        except Refusal as refusal:
            if not (can_resume and reader and reader.last_event_id and refusal.reason is Reason.UPSTREAM_UNAVAILABLE):
                raise
        if content is not None and response.status == 200:
            # Some servers send notifications and then the response, each on a line. No single object has `}\n{`.
            for each in _BETWEEN_MESSAGES.split(content, _MAX_JSON_LINES) if b"}\n{" in content else [content]:
                yield await read_message(each, self._limits)
        elif content is not None:
            yield await self._error_in(content, response, request, sending)
        elif can_resume and reader:
            async with aclosing(self._resumed(reader, options)) as messages:
                async for message in messages:
                    yield message

    async def _error_in(
        self, content: bytes, response: ToolServerResponse, request: mcp.Message, options: McpSendOptions
    ) -> mcp.Message:
        status, message = response.status, None
        with suppress(Refusal):
            message = await read_message(content, self._limits)
        is_answer = message is not None and message.error is not None and status not in (401, 403, 429)
        is_addressed = message is not None and message.id == request.id
        may_be_lost = options.session.id or not (is_answer and is_addressed)
        if may_be_lost and await self._is_session_lost(request, options, status):
            raise McpSessionRejected(status)
        # An error in the request itself often has no id, or one that the server made up.
        if message and is_answer and (is_addressed or (400 <= status < 500 and request.method not in OPENING_METHODS)):
            return mcp.Message("2.0", request.id, error=message.error)
        raise refusal_for_status(status, request.method, response.headers.get("Location"))

    async def _resumed(self, reader: sse.SseReader, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        """Yield what follows a broken stream's last event. The request is never sent again.

        A server may close the stream any number of times, but must send an event within the limit on silence.
        """
        failures, heard_at, silence = 0, time.monotonic(), self._limits.upstream_silence_seconds
        while (last_event_id := reader.last_event_id) and failures < _MAX_FAILED_RESUMES:
            pause = _DEFAULT_RETRY_SECONDS if reader.retry_seconds is None else reader.retry_seconds
            if time.monotonic() + pause > heard_at + silence:
                raise timed_out("tool server", silence)
            await asyncio.sleep(max(pause, _MIN_RETRY_SECONDS))
            reader, failures = reader.resumed(), failures + 1
            try:
                with await self._send(None, options, last_event_id) as response:
                    if response.status in (404, 405):
                        return
                    if response.is_stream:
                        failures = 0
                        while event := await response.next_event(reader):
                            yield await read_message(event, self._limits)
            except Refusal as refusal:
                if refusal.reason is not Reason.UPSTREAM_UNAVAILABLE:
                    raise
            if reader.last_event_id != last_event_id:
                heard_at = time.monotonic()

    async def _with_side_stream(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        """Merge a call's responses with the session's GET stream, where the SDKs send some of a tool's requests."""

        async def call() -> None:
            await _wait_until_open(stream)
            try:
                async with aclosing(self._responses(request, options)) as messages:
                    async for message in messages:
                        inbox.put_nowait(message)
                        await inbox.join()
                inbox.put_nowait(None)
            except Exception as error:
                inbox.put_nowait(error)

        stream = self._side_stream(options)
        with stream.calling(request, takes_requests=True) as inbox:
            calling = asyncio.create_task(call())
            try:
                while step := await inbox.get():
                    if isinstance(step, Exception):
                        raise step
                    inbox.task_done()
                    yield step
            finally:
                calling.cancel()

    def _side_stream(self, options: McpSendOptions) -> SessionStream:
        own = McpSendOptions(options.session, options.login)
        stream = own.session.stream = own.session.stream or SessionStream(0)
        if stream.has_ended:
            messages = self._side_messages(replace(own, may_be_silent=True), stream)
            stream.start(messages, lambda reply: self.post(reply, own), self._tasks)
        return stream

    async def _side_messages(self, options: McpSendOptions, stream: SessionStream) -> AsyncGenerator[mcp.Message]:
        """Read the session's one GET stream. A 409 means that the server has not yet seen the last one close."""
        reader = sse.SseReader(self._limits.message_bytes)
        for pause in itertools.chain((0.02, 0.1), itertools.repeat(_SIDE_STREAM_SECONDS)):
            with await self._send(None, options) as response:
                if response.is_stream:
                    stream.ready.set()
                    while event := await response.next_event(reader):
                        yield await read_message(event, self._limits)
                elif response.status >= 500:
                    raise unreachable(f"it answered HTTP {response.status}")
                if response.status != 409:
                    break
            await asyncio.sleep(pause)
        async with aclosing(self._resumed(reader, options)) as messages:
            async for message in messages:
                yield message


async def _wait_until_open(stream: SessionStream) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_SIDE_STREAM_SECONDS):  # Before Python 3.12, `wait_for` can lose a cancellation.
            await stream.ready.wait()
