"""uvicorn's HTTP protocol with the two bounds that it lacks: the size of a request's head, and its time."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from a2a_gateway.config.limits import Limits

_SLICE_BYTES = 4096


def bounded_protocol(limits: Limits) -> type[asyncio.Protocol]:
    class BoundedProtocol(HttpToolsProtocol):
        _in_head = True
        _framing_bytes = 0
        """Received since the parser last got to a body: a head, a chunk's size line or trailers."""
        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._expect_head()

        def connection_lost(self, exc: Exception | None) -> None:
            self._cancel_deadline()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self._expect_head()
            offset = 0
            while offset < len(data) and not self.transport.is_closing():
                # A head is fed in slices, so that its end is seen before a large body counts against it.
                piece = data[offset : offset + _SLICE_BYTES] if self._in_head else data[offset:]
                offset += len(piece)
                self._framing_bytes += len(piece)
                super().data_received(piece)
                if self._framing_bytes > limits.header_bytes:
                    self.send_400_response(f"The headers are over the limit header_bytes ({limits.header_bytes}).")

        def on_header(self, name: bytes, value: bytes) -> None:
            if self._in_head:  # Otherwise a trailer, which uvicorn would add to the headers.
                super().on_header(name, value)

        def on_headers_complete(self) -> None:
            self._in_head, self._framing_bytes = False, 0
            self._cancel_deadline()
            super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            self._framing_bytes = 0
            super().on_body(body)

        def on_message_complete(self) -> None:
            self._in_head = True
            super().on_message_complete()

        def _expect_head(self) -> None:
            if self._deadline is None:
                self._deadline = self.loop.call_later(limits.request_seconds, self.transport.close)

        def _cancel_deadline(self) -> None:
            if self._deadline:
                self._deadline.cancel()
                self._deadline = None

    return BoundedProtocol
