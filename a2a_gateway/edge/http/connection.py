"""A caller's HTTP/1.1 connection, on llhttp, with limits on what it may send, queue and leave unread."""

import asyncio
import math
import socket
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, cast
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp

from a2a_gateway.config.limits import KIB, Limits
from a2a_gateway.edge.http.connection_limiter import ConnectionLimiter
from a2a_gateway.edge.http.request import (
    BODY_COMPLETE,
    CALLER,
    CLIENT_CERTIFICATE,
    HEADER_INDEX,
    STOPPING,
    AsgiHeaders,
    HeaderIndex,
    note_disconnect,
)
from a2a_gateway.edge.http.request_cycle import WRITE_BYTES, RequestCycle
from a2a_gateway.edge.http.response_head import raw_refusal_response, raw_text_response
from a2a_gateway.errors import over_limit
from a2a_gateway.jose.certificates import ClientCertificate, certificate_from_der
from a2a_gateway.jose.keys import KeyFormatError
from a2a_gateway.net.time_slice import PIECE_BYTES, TimeSlice

LAST_REQUEST_SECONDS = 1
"""The time in which a connection that is already accepted can still send a request, once the listener has closed."""
_LINGER_SECONDS = 2  # The time in which a caller that is still sending can read the last response.
_BODY_PIECES_AT_ONCE = 256  # One read has more pieces only if its body comes in tiny chunks.
_UNRECEIVED_BYTES = 64 * KIB  # Reading pauses while more of a body than this waits for its route.


class _StopParsing(Exception):
    """Raised in a parser callback to stop the parser."""


@dataclass
class HttpServerState:
    """The state that all connections of the server share."""

    app: ASGIApp
    limits: Limits
    limiter: ConnectionLimiter
    connections: set["InboundConnection"] = field(default_factory=set)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    """The task of each request, while it runs."""
    is_stopping: bool = False
    """Whether the gateway was told to stop. That fails /readyz, and retires each later connection."""


class InboundConnection(asyncio.Protocol):
    """One HTTP/1.1 connection, with limits on its headers, on pipelining, and on slow senders and readers.

    It has one request at a time, which it runs in a task of its own as a call of the ASGI app.
    """

    transport: asyncio.Transport

    def __init__(self, server: HttpServerState, connection: socket.socket) -> None:
        self._server, self._socket, self._loop = server, connection, asyncio.get_running_loop()
        self.limits, self._limiter = server.limits, server.limiter
        self.is_retired = False
        """Whether the next response closes the connection."""
        self.write_resumed: asyncio.Event | None = None
        """While the caller is behind with reading, the event that is set when it has caught up."""
        self._cycle: RequestCycle | None = None
        """The latest request whose head has arrived."""
        self._url, self._headers, self._fields = b"", HeaderIndex(), 0
        self._head_without_upgrade: bytes | None = None
        self._in_head = True
        self._is_between_requests = False
        """Whether a whole request has arrived, and no byte of the next."""
        self._framing_bytes = 0
        """The bytes received since the last body data: a head, a chunk's size line or trailers."""
        self._body_pieces = 0
        self._ignores_input = self._is_read_paused = self._has_head_deadline = False
        self._parsing: asyncio.Task[None] | None = None
        self._closes_at = self._timer_at = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._write_deadline: asyncio.TimerHandle | None = None

    @property
    def caller(self) -> str:
        cycle = self._cycle
        return cycle.state.get(CALLER, "") if cycle and (not cycle.is_complete or self.write_resumed) else ""

    @property
    def waits_for_caller(self) -> bool:
        return bool(self.write_resumed or not self._is_between_requests)

    def cut_off(self) -> None:
        self._ignores_input = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self in self._server.connections:  # There is no transport during a TLS handshake.
            self.transport.abort()

    def close(self, response: bytes = b"") -> None:
        """Close after a last response. It is left out if the request has one, as a proxy would take it for the next."""
        self._ignores_input, cycle = True, self._cycle
        if not self.transport.is_closing():
            if response and (cycle is None or not cycle.has_responded or (cycle.is_complete and self._in_head)):
                self.transport.write(response)
            self.transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.is_retired = cast(asyncio.Transport, transport), self._server.is_stopping
        self.transport.set_write_buffer_limits(WRITE_BYTES)
        self._server.connections.add(self)
        peer = transport.get_extra_info("peername")
        self._client, self._certificate = peer and peer[:2], peer_certificate(transport)
        self._parser = self._new_parser()
        self._start_head_deadline(self.limits.request_seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        self._ignores_input = True
        self._server.connections.discard(self)
        self._limiter.leave(self)
        self.resume_writing()
        if self._timer:
            self._timer.cancel()
        # Both refer to this connection, and would keep it in memory until a garbage collection.
        cycle, self._cycle = self._cycle, None
        del self._parser
        if cycle and not cycle.is_complete:
            if cycle.reader:
                cycle.reader.set()
            note_disconnect(cycle.state)

    def data_received(self, data: bytes) -> None:
        if rest := self._parse(data):
            self._parsing = self._loop.create_task(self._parse_in_turns(rest))
        if self._is_read_paused or not self._is_between_requests or rest:
            self.update_reading()

    def update_reading(self) -> None:
        """Pause reading only while input waits for the parser or the route, since a disconnect then goes unseen."""
        is_behind = not self._in_head and self._cycle is not None and len(self._cycle.body) > _UNRECEIVED_BYTES
        pauses = is_behind or self._parsing is not None
        if pauses != self._is_read_paused and not self.transport.is_closing():
            self._is_read_paused = pauses
            (self.transport.pause_reading if pauses else self.transport.resume_reading)()

    async def _parse_in_turns(self, rest: bytes) -> None:
        time_slice = TimeSlice(("requests", self.caller))
        while rest:
            await time_slice.pause_if_spent()
            rest = self._parse(rest)
        self._parsing = None
        self.update_reading()

    def _parse(self, data: bytes) -> bytes:
        """Parse some input and return the rest, so that a body in tiny chunks does not delay other callers."""
        offset = self._body_pieces = 0
        while offset < len(data) and self._body_pieces <= _BODY_PIECES_AT_ONCE:
            if self._ignores_input:
                return b""
            # Small pieces also let the parser see a head's end before a large body counts against header_bytes.
            piece = data[offset : offset + PIECE_BYTES]
            offset += len(piece)
            self._framing_bytes += len(piece)
            try:
                self._parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data, offset = self._decline_upgrade() + data[offset - len(piece) + upgrade.args[0] :], 0
            except httptools.HttpParserError:
                if not self._ignores_input:
                    self.close(raw_text_response(400, "Invalid HTTP request received."))
            if self._framing_bytes > self.limits.header_bytes and not self._ignores_input:
                self._refuse_head("header_bytes", self.limits.header_bytes)
        if (cycle := self._cycle) and not cycle.is_complete:
            if cycle.reader:
                cycle.reader.set()
        elif self._is_between_requests:  # This was the end of a body whose refusal has been sent.
            self._has_head_deadline = False
            self._close_after(self.limits.idle_connection_seconds)
        elif not self._has_head_deadline:
            self._start_head_deadline(self.limits.request_seconds)
        return data[offset:]

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # It drops what follows a last request.
        return parser

    def _decline_upgrade(self) -> bytes:
        """Return the head without its offer of an upgrade, which curl and Java make for HTTP/2, to be parsed again.

        The parser skips the body of such a request, and would read that body as the next request.
        """
        head, self._head_without_upgrade = self._head_without_upgrade, None
        if head is None:
            self.close(raw_text_response(400, "CONNECT is not supported."))
            return b""
        self._parser, self._framing_bytes = self._new_parser(), 0
        return head

    def on_message_begin(self) -> None:
        # Pipelined requests could be queued without end. HTTP lets us answer one and close instead.
        if (cycle := self._cycle) and not cycle.is_complete:
            self._ignores_input, cycle.keeps_alive = True, False
            raise _StopParsing
        self._is_between_requests = False

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:
            self._fields += 1
            if self._fields > self.limits.header_fields:
                self._refuse_head("header_fields", self.limits.header_fields)
                raise _StopParsing
            # llhttp keeps the spaces after a value, which are no part of it (RFC 9110 §5.5).
            self._headers.setdefault(name.decode().lower(), []).append(value.rstrip(b" \t").decode("latin-1"))
        elif name.lower() in (b"connection", b"proxy-connection"):
            raise _StopParsing  # llhttp obeys these even as trailers, and would drop the next request unanswered.

    def on_headers_complete(self) -> None:
        parser, server, target, headers = self._parser, self._server, self._url, self._headers
        self._url, self._headers, self._fields = b"", {}, 0
        method, version = parser.get_method().decode(), parser.get_http_version()
        if parser.should_upgrade():
            if headers.pop("upgrade", None):
                lines = b"".join([b"%s:%s\r\n" % header for header in AsgiHeaders(headers)])
                self._head_without_upgrade = b"%s %s HTTP/%s\r\n%s\r\n" % (
                    method.encode(),
                    target,
                    version.encode(),
                    lines,
                )
            return
        url = httptools.parse_url(target)
        path = url.path.decode("ascii")
        state: dict[str, Any] = {STOPPING: True} if server.is_stopping else {}
        scope = {
            "type": "http",
            "http_version": version,
            "method": method,
            "path": unquote(path) if "%" in path else path,
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": AsgiHeaders(headers),
            "client": self._client,
            "state": state,
            HEADER_INDEX: headers,
            CLIENT_CERTIFICATE: self._certificate,
        }
        self._in_head = self._has_head_deadline = False
        self._framing_bytes, self._closes_at = 0, math.inf
        self._limiter.note_use(self)
        is_1_1 = version == "1.1"
        keeps_alive = is_1_1 and parser.should_keep_alive()
        expects_continue = "expect" in headers and is_1_1 and "100-continue" in map(str.lower, headers["expect"])
        self._cycle = RequestCycle(self, state, keeps_alive, is_1_1, method == "HEAD", expects_continue)
        # An empty context, since this callback may run in that of an earlier request, which names its caller.
        task = self._loop.create_task(self._cycle.run(server.app, scope), context=Context())
        task.add_done_callback(server.tasks.discard)
        server.tasks.add(task)

    def on_body(self, body: bytes) -> None:
        self._framing_bytes, self._body_pieces = 0, self._body_pieces + 1
        if (cycle := self._cycle) and not cycle.is_complete:
            cycle.body += body

    def on_message_complete(self) -> None:
        if self._cycle and not self._in_head:
            self._in_head = self._is_between_requests = self._cycle.state[BODY_COMPLETE] = True

    def _refuse_head(self, limit_name: str, limit: int) -> None:
        self.close(raw_refusal_response(over_limit("The request's head", limit_name, limit)))

    def end_response(self, cycle: RequestCycle) -> None:
        cycle.body.clear()  # A refused, unread body would otherwise stay until the next request.
        if cycle.reader:
            cycle.reader.set()
        self._limiter.note_use(self)
        if self._is_read_paused:
            self.update_reading()
        if cycle.keeps_alive:
            self._close_after(self.limits.idle_connection_seconds)
        elif self._in_head or self.transport.is_closing() or not self.transport.can_write_eof():
            self.close()  # TLS cannot be half closed, and itself waits for the caller to close.
        else:  # Closing during an upload would reset the connection, and a proxy would then lose the response.
            self._ignores_input = True
            self.transport.write_eof()
            self._close_after(_LINGER_SECONDS)

    def shutdown(self) -> None:
        """Close the connection for the drain, but not while a request is on its way or being answered."""
        if self._cycle and not self._cycle.is_complete:
            self._cycle.keeps_alive = False
        elif not self._is_between_requests or self._has_unread_input():
            self._start_head_deadline(LAST_REQUEST_SECONDS)
        else:
            self.close()
            if not self.write_resumed:
                # TLS would wait for the caller to end its session too, which one with an idle pool never does.
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RD)

    def _has_unread_input(self) -> bool:
        try:
            return bool(self._socket.recv(1, socket.MSG_PEEK))
        except OSError:
            return False

    def _start_head_deadline(self, seconds: float) -> None:
        self._has_head_deadline = True
        self._close_after(seconds)

    def _close_after(self, seconds: float) -> None:
        """Move the connection's one deadline. The timer moves only to an earlier time, so most requests set none."""
        self._closes_at = self._loop.time() + seconds
        if self._closes_at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = self._loop.call_later(seconds, self._check_deadline), self._closes_at

    def _check_deadline(self) -> None:
        has_moved, self._timer, self._timer_at = self._closes_at > self._timer_at, None, math.inf
        if not has_moved:
            self.close()
        elif self._closes_at < math.inf:
            self._close_after(self._closes_at - self._loop.time())

    def pause_writing(self) -> None:
        self.write_resumed = self.write_resumed or asyncio.Event()
        self.note_unread()
        self._require_progress(None)

    def resume_writing(self) -> None:
        if self._write_deadline:
            self._write_deadline.cancel()
        self._limiter.note_unread(self, 0)
        if self.write_resumed:
            self.write_resumed.set()
            self.write_resumed = None

    def note_unread(self) -> None:
        sliced_bytes = self._cycle.sliced_bytes if self._cycle else 0
        self._limiter.note_unread(self, max(self.transport.get_write_buffer_size(), sliced_bytes))

    def _require_progress(self, unread_before: int | None) -> None:
        """Abort the connection if the caller has read nothing for a while.

        Closing would keep its response in memory.
        """
        unread = self.transport.get_write_buffer_size()
        if unread == unread_before:
            self._limiter.warn("a caller that read nothing for request_seconds was cut off")
            self.transport.abort()
        else:
            self._write_deadline = self._loop.call_later(self.limits.request_seconds, self._require_progress, unread)


def peer_certificate(transport: asyncio.BaseTransport) -> ClientCertificate | None:
    if (tls := transport.get_extra_info("ssl_object")) and (der := tls.getpeercert(binary_form=True)):
        with suppress(KeyFormatError):
            return certificate_from_der(der)
    return None
