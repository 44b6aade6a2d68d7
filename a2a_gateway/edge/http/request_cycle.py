"""The ASGI side of an HTTP connection: one request's `receive` and `send`."""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from starlette.types import ASGIApp, Message, Scope

from a2a_gateway.config.limits import KIB
from a2a_gateway.edge.http.request import BODY_COMPLETE, DISCONNECTED
from a2a_gateway.edge.http.response_head import raw_text_response, response_head
from a2a_gateway.net.byte_budget import REPLIES

if TYPE_CHECKING:
    from a2a_gateway.edge.http.connection import InboundConnection

log = logging.getLogger(__name__)

WRITE_BYTES = 64 * KIB
"""The most that is written at once. TLS takes one large write whole, which would hide a caller that is not reading."""


class RequestCycle(msgspec.Struct, eq=False):
    """One request and its response. A task that outlasts its response thus cannot write into the next one."""

    _connection: "InboundConnection"
    state: dict[str, Any]
    keeps_alive: bool
    _reads_chunks: bool
    """Whether the caller knows chunks. Otherwise a body of unknown length ends with the connection."""
    _is_head_request: bool
    _expects_continue: bool
    body: bytearray = bytearray()
    """The part of the request's body that has arrived, and has not been received yet."""
    is_complete: bool = False
    """Whether the whole response has been written."""
    sliced_bytes: int = 0
    """The size of the large response or event that is being sent. All of it stays in memory until its end."""
    reader: asyncio.Event | None = None
    """The event for which `receive` waits."""
    _has_more_body: bool = True
    _start: Message | None = None
    _head: bytes | None = None
    """The response's head, which is written with the first of its body. It is empty from then on."""
    _bytes_left: int | None = None
    """How much of the response's body is still to come. None means that its length is unknown."""
    _rest_of_event: bytes = b""

    @property
    def has_responded(self) -> bool:
        """Whether any of the response has been written."""
        return self._head == b""

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        try:
            await app(scope, self.receive, self.send)
            if not (self.is_complete or self._connection.transport.is_closing()):
                log.error("a route returned without completing its response")
        except Exception:
            log.exception("a route failed")
        finally:
            if not self.is_complete:
                self._connection.close(raw_text_response(500, "Internal Server Error"))

    async def receive(self) -> Message:
        state = self.state
        while not (self.is_complete or DISCONNECTED in state):
            if self.body or (self._has_more_body and BODY_COMPLETE in state):
                body, self._has_more_body = bytes(self.body), BODY_COMPLETE not in state
                self.body.clear()
                return {"type": "http.request", "body": body, "more_body": self._has_more_body}
            await self._wait_for_body()
        return {"type": "http.disconnect"}

    async def _wait_for_body(self) -> None:
        if self._expects_continue and self._head is None and not self._connection.transport.is_closing():
            self._expects_continue = False
            self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.reader = asyncio.Event()
        self._connection.update_reading()
        await self.reader.wait()

    async def send(self, message: Message) -> None:
        """Send a part of the response. This waits while the caller is not reading."""
        if message["type"] == "http.response.start":
            if self._head is not None:
                raise RuntimeError("the response has already begun")
            self._start = message
            return
        body, has_more = message.get("body", b""), message.get("more_body", False)
        if self._head is None:
            self._begin(None if has_more else len(body))
        if self._rest_of_event or len(body) > WRITE_BYTES:
            body, self._rest_of_event = self._rest_of_event + body, b""
            await (self._send_in_slices(body, has_more) if has_more else self._send_last(body))
        else:
            if self._connection.write_resumed:
                await self._connection.write_resumed.wait()
            self._write(body, has_more)

    def _begin(self, length: int | None) -> None:
        """Build the head. `length` is that of the body, if it has come whole."""
        start, self._start = self._start, None
        if start is None:
            raise RuntimeError("the response has no status")
        status, headers = start["status"], start["headers"]
        head, given = response_head(status, headers), dict(headers)
        if self._expects_continue and BODY_COMPLETE not in self.state:
            self.keeps_alive = False  # The caller may now send either its body or its next request.
        if given.get(b"connection") == b"close":
            self.keeps_alive = False
        elif not self.keeps_alive or self._connection.is_retired:
            self.keeps_alive, head = False, head + b"connection: close\r\n"
        if status in (204, 304):
            self._head, self._bytes_left = head + b"\r\n", 0
        elif b"content-length" in given:
            self._head, self._bytes_left = head + b"\r\n", int(given[b"content-length"])
        elif length is None:
            self._head = head + (b"transfer-encoding: chunked\r\n\r\n" if self._reads_chunks else b"\r\n")
        else:
            self._head, self._bytes_left = b"%bcontent-length: %d\r\n\r\n" % (head, length), length

    def _write(self, body: bytes, has_more: bool) -> None:
        transport = self._connection.transport
        if transport.is_closing():
            return
        if self.is_complete:
            raise RuntimeError("the response has already ended")
        if self._is_head_request:
            body = b""
        elif self._bytes_left is not None:
            self._bytes_left -= len(body)
            if self._bytes_left and (self._bytes_left < 0 or not has_more):
                raise RuntimeError("the response's body does not have its Content-Length")
        elif self._reads_chunks:
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + (b"" if has_more else b"0\r\n\r\n")
        transport.write(self._head + body if self._head else body)
        self._head = b""
        if not has_more:
            self.is_complete = True
            self._connection.end_response(self)

    async def _send_last(self, body: bytes) -> None:
        """Send a large final body under its own deadline. The gate's deadline and the upstream's budget have ended."""
        REPLIES.release_for_this_task()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._connection.limits.stream_seconds):
                    await self._send_in_slices(body, has_more=False)
        finally:
            if self._rest_of_event:
                self._rest_of_event = b""
                self._connection.transport.abort()

    async def _send_in_slices(self, body: bytes, has_more: bool) -> None:
        connection, start, self.sliced_bytes = self._connection, 0, len(body)
        if connection.write_resumed:  # An earlier write paused it, so no new pause will count these bytes.
            connection.note_unread()
        try:
            while start < len(body):
                if connection.write_resumed:
                    await connection.write_resumed.wait()
                end = start + WRITE_BYTES
                self._write(body[start:end], has_more or end < len(body))
                start = end
        finally:  # If the call was cut short, its refusal must not follow half of an event.
            self.sliced_bytes, self._rest_of_event = 0, body[start:]
