"""uvicorn's HTTP protocol with the bounds that it lacks, on what a connection may send, queue and leave unread."""

import asyncio
from contextlib import suppress

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import over_limit
from a2a_gateway.jose.certificates import Certificate, certificate_from_der
from a2a_gateway.jose.keys import KeyFormatError
from a2a_gateway.protocol.error_details import rpc_status

CLIENT_CERTIFICATE = "a2a_gateway.client_certificate"
"""The key in a request's scope. uvicorn does not pass the certificate on."""
_SLICE_BYTES = 4096


class _Pipelined(Exception):
    """Stops the parser."""


class BoundedProtocol(HttpToolsProtocol):
    limits: Limits

    _certificate: Certificate | None = None
    _in_head = True
    _framing_bytes = 0
    """Received since the parser last got to a body: a head, a chunk's size line or trailers."""
    _is_deaf = False
    _plain_head: bytes | None = None
    _head_deadline: asyncio.TimerHandle | None = None
    _write_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if (tls := transport.get_extra_info("ssl_object")) and (der := tls.getpeercert(binary_form=True)):
            with suppress(KeyFormatError):
                self._certificate = certificate_from_der(der)
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        for deadline in (self._head_deadline, self._write_deadline):
            if deadline:
                deadline.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self.cycle is None or self.cycle.response_complete:
            self._expect_head()
        offset = 0
        while offset < len(data) and not (self._is_deaf or self.transport.is_closing()):
            # A head is fed in slices, so that its end is seen before a large body counts against it.
            piece = data[offset : offset + _SLICE_BYTES] if self._in_head else data[offset:]
            self._framing_bytes += len(piece)
            offset += self._feed(piece)
            if self._framing_bytes > self.limits.header_bytes and not self._is_deaf:
                self._refuse_head()

    def _feed(self, piece: bytes) -> int:
        """Returns how much of it the parser took."""
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade as upgrade:
            # The parser skips the body of a request that offers an upgrade, as curl and Java do for HTTP/2,
            # and would read that body as the next request. So the head is parsed again without the offer.
            head, self._plain_head = self._plain_head, None
            if head is None:
                self.send_400_response("CONNECT is not supported.")
            else:
                self.parser = httptools.HttpRequestParser(self)
                self._feed(head)
            return int(upgrade.args[0])
        except httptools.HttpParserError:
            if not self._is_deaf:
                self.send_400_response("Invalid HTTP request received.")
        return len(piece)

    def on_message_begin(self) -> None:
        # uvicorn would queue pipelined requests without end. HTTP lets us answer one and close instead.
        if self.cycle is not None and not self.cycle.response_complete:
            self._is_deaf, self.cycle.keep_alive = True, False
            raise _Pipelined
        super().on_message_begin()
        self.scope[CLIENT_CERTIFICATE] = self._certificate  # type: ignore[literal-required]

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # Otherwise a trailer, which uvicorn would add to the headers.
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            kept = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            version = self.parser.get_http_version().encode()
            if len(kept) < len(self.headers):
                self._plain_head = b"%s %s HTTP/%s\r\n%s\r\n" % (
                    self.parser.get_method(),
                    self.url,
                    version,
                    b"".join(kept),
                )
            return
        self._in_head, self._framing_bytes = False, 0
        if self._head_deadline:
            self._head_deadline.cancel()
            self._head_deadline = None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._in_head:
            self._in_head = True
            super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading(None)

    def resume_writing(self) -> None:
        if self._write_deadline:
            self._write_deadline.cancel()
        super().resume_writing()

    def _expect_head(self) -> None:
        if self._head_deadline is None:
            self._head_deadline = self.loop.call_later(self.limits.request_seconds, self.transport.close)

    def _expect_reading(self, unread_before: int | None) -> None:
        """A caller that reads nothing for a while is cut off: closing would keep its reply in memory."""
        unread = self.transport.get_write_buffer_size()
        if unread == unread_before:
            self.transport.abort()
        else:
            self._write_deadline = self.loop.call_later(self.limits.request_seconds, self._expect_reading, unread)

    def _refuse_head(self) -> None:
        """There is no request yet, so there is no decision either."""
        refusal = over_limit("The request's head", "header_bytes", self.limits.header_bytes)
        body = msgspec.json.encode({"error": rpc_status(refusal, None)})
        head = b"HTTP/1.1 413 Content Too Large\r\ncontent-type: application/json\r\nconnection: close\r\n"
        self.transport.write(head + b"content-length: %d\r\n\r\n%s" % (len(body), body))
        self.transport.close()


def bounded_protocol(limits: Limits) -> type[asyncio.Protocol]:
    return type(BoundedProtocol.__name__, (BoundedProtocol,), {"limits": limits})
