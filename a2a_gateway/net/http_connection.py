"""An outbound HTTP/1.1 connection carries one request at a time, and waits in its pool between them."""

import asyncio
import math
from collections.abc import Hashable
from contextvars import Context
from time import monotonic
from typing import cast

import httptools

from a2a_gateway.net.dialer import stop_reading_ahead
from a2a_gateway.net.http_errors import ConnectionEnded, HttpFailure, UpstreamSilent, broken
from a2a_gateway.net.http_response import MAX_HEAD_BYTES, UNREAD_BYTES, HttpResponse, head_too_large

# uvicorn and Node close an idle connection after 5 seconds, which could happen just as it is reused.
IDLE_SECONDS = 4
_TIMER_STEP_SECONDS = 0.001


class HttpConnectionPool:
    """The HTTP connection pool knows one client's open connections, and which of them are idle."""

    def __init__(self) -> None:
        self.open: set[OutboundConnection] = set()
        self.idle: dict[Hashable, dict[OutboundConnection, None]] = {}
        """The idle connections to each destination that has any, with the one that was used last at the end."""

    def take(self, destination: Hashable) -> "OutboundConnection | None":
        while idle := self.idle.get(destination):
            connection, _ = idle.popitem()
            if not idle:
                del self.idle[destination]
            if not connection.transport.is_closing():
                return connection
        return None

    def remove(self, connection: "OutboundConnection", destination: Hashable) -> None:
        self.open.discard(connection)
        if idle := self.idle.get(destination):
            idle.pop(connection, None)
            if not idle:
                del self.idle[destination]


class OutboundConnection(asyncio.Protocol):
    """An outbound connection writes a request, and feeds what arrives to the parser of that request's response.

    It serves again only if the response ended exactly where its input did. It has one timer for its whole life, which
    looks at the time of the last input, so that neither a request nor a read costs a timer.
    """

    transport: asyncio.Transport

    def __init__(self, pool: HttpConnectionPool, destination: Hashable | None, silence_seconds: float) -> None:
        """A connection without a destination serves only one request."""
        self._pool, self._destination, self._silence_seconds = pool, destination, silence_seconds
        self._loop = asyncio.get_running_loop()
        self._response: HttpResponse | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._heard_at, self._may_be_silent, self._has_body, self._is_paused = monotonic(), False, False, False
        self._bytes_without_content = self._unsent_bytes = 0

    def send(self, head: bytes, body: bytes, party: tuple[str, int], may_be_silent: bool) -> HttpResponse:
        response = self._response = HttpResponse(self, self._loop, party)
        self._heard_at = monotonic()
        self._may_be_silent, self._has_body, self._bytes_without_content = may_be_silent, body != b"", 0
        self.transport.writelines((head, body))
        return response

    def resume(self) -> None:
        """Read on, now that the response's reader has caught up."""
        if self._is_paused:
            self._is_paused, self._heard_at = False, monotonic()
            self.transport.resume_reading()

    def close(self, failure: HttpFailure | None = None) -> None:
        """Hang up. That ends the open response, with the failure if there is one."""
        response, self._response = self._response, None
        self._pool.remove(self, self._destination)
        if self._timer:
            self._timer.cancel()
        self.transport.abort()
        if response:
            response.end(failure)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        stop_reading_ahead(transport)
        self._pool.open.add(self)
        self._check_time()

    def data_received(self, data: bytes) -> None:
        if (response := self._response) is None:
            self.close()  # Nobody asked for these bytes, and the next request would take them for its response.
            return
        self._heard_at, unread = monotonic(), len(response.unread)
        try:
            response.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            failure = error.__context__ if isinstance(error.__context__, HttpFailure) else broken("malformed response")
            self.close(None if response.is_whole else failure)
            return
        if response.is_whole:
            self._finish(response)
            return
        # llhttp keeps an unfinished header or trailer, whatever its size.
        self._bytes_without_content = self._bytes_without_content + len(data) if len(response.unread) == unread else 0
        if self._bytes_without_content > MAX_HEAD_BYTES:
            self.close(head_too_large())
        elif response.status:
            if len(response.unread) > UNREAD_BYTES and not self._is_paused:
                self._is_paused = True
                self.transport.pause_reading()
            response.wake()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        is_whole = self._response is None or (exc is None and self._response.ends_with_connection())
        self.close(None if is_whole else ConnectionEnded())

    def _finish(self, response: HttpResponse) -> None:
        # A server that turned a request away may not have read its body, and would take that for the next request.
        was_read = not (self._has_body and (response.status >= 300 or self.transport.get_write_buffer_size()))
        if not (response.keeps_connection and was_read and self._destination):
            self.close()
            return
        self._response = None
        if self._is_paused:
            self.resume()
        self._pool.idle.setdefault(self._destination, {})[self] = None
        response.end(None)

    def _check_time(self) -> None:
        """Hang up if the time is over. Else look again before any time that is set meanwhile could be."""
        now, unsent_bytes = monotonic(), self.transport.get_write_buffer_size()
        if unsent_bytes != self._unsent_bytes:  # A server that is still taking the request is not silent.
            self._unsent_bytes, self._heard_at = unsent_bytes, now
        if self._response is None:
            allowed: float = IDLE_SECONDS
        else:
            allowed = math.inf if self._may_be_silent or self._is_paused else self._silence_seconds
        if (left := self._heard_at + allowed - now) <= 0:
            self.close(UpstreamSilent())
            return
        seconds = max(min(left, IDLE_SECONDS, self._silence_seconds), _TIMER_STEP_SECONDS)
        self._timer = self._loop.call_later(seconds, self._check_time, context=Context())
