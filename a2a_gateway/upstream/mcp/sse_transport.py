"""This module implements the client side of HTTP+SSE, the transport of MCP 2024-11-05."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urljoin

from msgspec.structs import replace

from a2a_gateway.config.urls import checked_url, origin
from a2a_gateway.errors import Refusal
from a2a_gateway.protocol import sse
from a2a_gateway.protocol.mcp import Message
from a2a_gateway.upstream.errors import timed_out
from a2a_gateway.upstream.mcp.errors import McpSessionRejected, invalid_result, refusal_for_status, unreachable
from a2a_gateway.upstream.mcp.http_transport import HttpTransportBase
from a2a_gateway.upstream.mcp.listener import NotificationListener
from a2a_gateway.upstream.mcp.session_stream import SessionStream
from a2a_gateway.upstream.mcp.transport import ASKING_METHODS, McpSendOptions, SentLogin, read_message


class McpSseTransport(HttpTransportBase):
    """The MCP SSE transport posts messages to the URL that a session's stream names, and reads all replies there.

    A session lasts as long as its stream, which stays open for `program_idle_seconds` after the last request.
    """

    @asynccontextmanager
    async def listening(self, listener: NotificationListener, options: McpSendOptions) -> AsyncIterator[bool]:
        if (stream := options.session.stream) is None or stream.has_ended:
            raise unreachable("the stream ended")
        with stream.listening(listener):
            yield True

    async def _messages_about(self, request: Message, options: McpSendOptions) -> AsyncGenerator[Message]:
        stream = options.session.stream or self._open(options)
        takes_logs = request.method in ASKING_METHODS
        with stream.calling(request, takes_requests=options.takes_requests, takes_logs=takes_logs) as inbox:
            await stream.ready.wait()
            if stream.has_ended:
                if request.method == "initialize":
                    raise stream.failure or unreachable("its stream names no endpoint")
                raise McpSessionRejected
            sending = options if request.method == "initialize" else replace(options, sent_login=SentLogin())
            with await self._send(request, sending) as response:
                status = response.status
            if await self._is_session_lost(request, sending, status):
                if status != 401 or len(stream.inboxes) == 1:  # An expired token does not end the calls that run.
                    stream.close()
                raise McpSessionRejected(status)
            if status >= 300:
                raise refusal_for_status(status, request.method)
            while True:
                try:
                    async with asyncio.timeout(self._limits.upstream_silence_seconds):
                        step = await inbox.get()
                except TimeoutError:
                    if len(stream.inboxes) == 1:  # The connection may be dead, and only a new one would show it.
                        stream.close()
                    raise timed_out("tool server", self._limits.upstream_silence_seconds) from None
                if not isinstance(step, Message):
                    raise step or stream.failure or unreachable("the stream ended early")
                yield step

    def _open(self, options: McpSendOptions) -> SessionStream:
        own = McpSendOptions(options.session, options.login)
        stream = own.session.stream = SessionStream(self._limits.program_idle_seconds)
        stream.start(
            self._messages(replace(own, may_be_silent=True), stream), lambda reply: self.post(reply, own), self._tasks
        )
        return stream

    async def _messages(self, options: McpSendOptions, stream: SessionStream) -> AsyncGenerator[Message]:
        reader = sse.SseReader(self._limits.message_bytes)
        try:
            with await self._endpoint.send(None, options, {"Accept": sse.MEDIA_TYPE}) as response:
                if not response.is_stream:
                    raise refusal_for_status(response.status, "initialize", response.headers.get("Location"))
                while event := await response.next_event(reader, also=b"endpoint"):
                    if reader.event_name == b"endpoint":
                        options.session.message_url = options.session.message_url or self._message_url(event)
                        stream.ready.set()
                    elif message := await self._read(event, stream):
                        yield message
        finally:
            for inbox in stream.inboxes.values():
                inbox.put_nowait(None)

    async def _read(self, event: bytes, stream: SessionStream) -> Message | None:
        """Parse an event. A bad one fails only the call whose random id is in it."""
        try:
            return await read_message(event, self._limits)
        except Refusal as refusal:
            for request_id, inbox in stream.inboxes.items():
                if str(request_id).encode() in event and inbox.empty():
                    inbox.put_nowait(refusal)
            return None

    def _message_url(self, event: bytes) -> str:
        """Return the URL in an `endpoint` event. The credentials go there, so it must be on the server's origin."""
        try:
            url = checked_url(urljoin(self._endpoint.url, event.decode().strip()))
        except ValueError:
            raise invalid_result("its endpoint event has no usable URL") from None
        if origin(url) != origin(self._endpoint.url):
            raise invalid_result("its endpoint event names another origin")
        return url
