"""An HTTP response collects what llhttp parses, and gives its body to one reader within the size limits."""

import asyncio
import zlib
from typing import TYPE_CHECKING, Self

import httptools
from multidict import CIMultiDict

from a2a_gateway.config.limits import KIB
from a2a_gateway.net.byte_budget import CURRENT_CALLER, REPLIES, SMALL_BYTES
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, broken
from a2a_gateway.net.time_slice import PIECE_BYTES, TimeSlice

if TYPE_CHECKING:
    from a2a_gateway.net.http_connection import OutboundConnection

MAX_HEAD_BYTES, MAX_HEADERS = 64 * KIB, 128
"""The bytes are those of the headers and trailers, with those of any interim responses."""
UNREAD_BYTES = 64 * KIB
"""A connection stops reading while more than this waits for the response's reader."""
END_SECONDS = 0.1
"""For how long the end of a body is awaited after its reader has left."""
_LINE_BYTES = 16  # What a line counts for beside its text, so that empty ones cannot go on for ever.
_ENCODINGS = frozenset({"gzip", "deflate"})


class HttpResponse:
    """An HTTP response is a status, headers, and a body that may still be arriving. It must be closed.

    It has its own parser and buffer, and lets go of its connection at its last byte. So nothing of it can reach the
    next request there. Redirects are not followed.
    """

    __slots__ = (
        "_connection", "_failure", "_head_room", "_inflater", "_loop", "_place", "_waiter", "has_ended", "headers",
        "is_whole", "keeps_connection", "on_body", "parser", "status", "unread",
    )  # fmt: skip

    def __init__(
        self, connection: "OutboundConnection", loop: asyncio.AbstractEventLoop, place: tuple[str, int]
    ) -> None:
        self._connection, self._loop, self._place, self._head_room = connection, loop, place, MAX_HEAD_BYTES
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.is_whole = self.keeps_connection = self.has_ended = False
        self.unread = bytearray()
        self.on_body = self.unread.extend
        self._inflater: _BodyInflater | None = None
        self._failure: HttpFailure | None = None
        self._waiter: asyncio.Future[None] | None = None
        self.parser = httptools.HttpResponseParser(self)
        # Servers in use fold headers, end lines with LF alone, and pad the sizes of chunks.
        self.parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up, unless the whole response has arrived."""
        if not self.has_ended:
            self._connection.close(broken("the gateway hung up"))

    def close_after_end(self) -> None:
        """Hang up unless the end arrives in a moment. Servers write a stream's last chunk apart from its last event."""
        if self.keeps_connection and not (self.has_ended or self.unread):
            self._loop.call_later(END_SECONDS, self.close)
        else:
            self.close()

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    @property
    def budget_parties(self) -> tuple[str, str]:
        """The upstream and the caller, against whose shares of the byte budget the response counts."""
        return "{}:{}".format(*self._place), CURRENT_CALLER.get()

    def is_nearly_read(self) -> bool:
        """Return whether the rest of the body has arrived, and is small."""
        return self.has_ended and len(self.unread) <= SMALL_BYTES and not self._inflater

    async def read(self, max_bytes: int, *, uses_budget: bool = True) -> bytes:
        """Return the whole body. Raises HttpFailure, BodyTooLarge, or Refusal if the byte budget is full.

        Cards, keys, tokens and tool lists do not use the budget. They are fetched one at a time, and must not fail
        because calls have filled it.
        """
        body, reservation, time_slice = bytearray(), None, None
        try:
            while (piece := self.take(UNREAD_BYTES)) is not None:
                body += piece
                if len(body) > max_bytes:
                    raise BodyTooLarge
                if len(body) > SMALL_BYTES and uses_budget:
                    reservation = reservation or REPLIES.claim_for_this_task(*self.budget_parties)
                    reservation.resize(len(body))
                if not (self.unread or self.has_ended or (self._inflater and piece)):
                    await self.arrival()
                elif self.unread or len(body) > SMALL_BYTES:  # Most responses are one piece, and never pause.
                    time_slice = time_slice or TimeSlice(CURRENT_CALLER.get())
                    await time_slice.pause_if_spent()
            return bytes(body)
        finally:
            body.clear()  # Otherwise a refusal's traceback would keep the bytes in memory.

    def take(self, max_bytes: int) -> bytes | bytearray | None:
        """Return the next piece of the body, or None after the last. Raises HttpFailure.

        An empty piece with nothing `unread` means that the reader must wait for an arrival.
        """
        unread = self.unread
        if self._inflater:
            piece: bytes | bytearray = self._inflater.take(unread, max_bytes)
        else:
            piece = unread[:max_bytes]
            del unread[:max_bytes]
        if not self.has_ended:
            if len(unread) <= UNREAD_BYTES:
                self._connection.resume()
        elif not (piece or unread):
            if self._failure:
                raise self._failure
            if self._inflater:
                self._inflater.require_end(has_own_end=self.is_whole)
            return None
        return piece

    def arrival(self) -> asyncio.Future[None]:
        """Return a future that is done when the head, more of the body, or the end has arrived."""
        self._waiter = self._loop.create_future()
        return self._waiter

    def require_head(self) -> None:
        if not self.status:
            raise self._failure or broken("no response")

    # The connection calls these.

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def end(self, failure: HttpFailure | None) -> None:
        self.has_ended, self._failure = True, failure
        del self.parser, self._connection  # The parser refers to this object, and the connection may serve another.
        self.wake()

    def ends_with_connection(self) -> bool:
        """Return whether the body has no other end than that of the connection (RFC 9112 §6.3)."""
        is_chunked = "chunked" in ",".join(self.headers.getall("Transfer-Encoding", ())).lower()
        return self.status > 0 and not is_chunked and "Content-Length" not in self.headers

    # The parser calls these, and stops at an error.

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise broken("bytes after the response")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_room -= len(name) + len(value) + _LINE_BYTES
        if self._head_room < 0:
            raise head_too_large()
        if not self.status:  # A trailer is not a header.
            self.headers.add(name.rstrip().decode("latin-1"), value.strip().decode("utf-8", "surrogateescape"))

    def on_headers_complete(self) -> None:
        status, headers = self.parser.get_status_code(), self.headers
        if len(headers) > MAX_HEADERS:
            raise head_too_large()
        if status < 200:
            if status < 100 or status == 101 or self._announces_a_body():
                raise broken("malformed response")
            self.on_header(b"interim", b"")
            headers.clear()
            return
        self.status, self.keeps_connection = status, self.parser.should_keep_alive()
        if status in (204, 304) and self._announces_a_body():
            self.keeps_connection = False  # It has no body, but the server may yet send one.
        if "Content-Encoding" in headers and (encoding := headers["Content-Encoding"].lower()) in _ENCODINGS:
            self._inflater = _BodyInflater(encoding)

    def on_message_complete(self) -> None:
        self.is_whole = self.status > 0

    def _announces_a_body(self) -> bool:
        return self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers


def head_too_large() -> HttpFailure:
    return broken(f"its head is over {MAX_HEAD_BYTES} bytes or {MAX_HEADERS} headers")


class _BodyInflater:
    """A body inflater decompresses only as much as is asked for, so that the reader's limit holds for a bomb."""

    def __init__(self, encoding: str) -> None:
        self._is_gzip = encoding == "gzip"
        self._stream: zlib._Decompress | None = None

    def take(self, compressed: bytearray, max_bytes: int) -> bytes:
        """Return some output, and remove from `compressed` what was used for it. Raises HttpFailure."""
        if self._stream is None or self._stream.eof:  # One stream may follow another.
            if not compressed:
                return b""
            # Some servers leave out the zlib header that `deflate` calls for.
            bits = 16 + zlib.MAX_WBITS if self._is_gzip else zlib.MAX_WBITS * (1 if compressed[0] & 0xF == 8 else -1)
            self._stream = zlib.decompressobj(bits)
        given = compressed[:PIECE_BYTES]
        try:
            output = self._stream.decompress(given, max_bytes)
        except zlib.error:
            raise broken("its body cannot be decompressed") from None
        left = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
        del compressed[: len(given) - len(left)]
        return output

    def require_end(self, *, has_own_end: bool) -> None:
        """Raise HttpFailure in the middle of a stream. Some servers flush gzip, and end the body without a trailer."""
        if self._stream and not self._stream.eof and not (self._is_gzip and has_own_end):
            raise broken("its compressed body is cut short")
