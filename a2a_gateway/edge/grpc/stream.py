"""The messages of one gRPC call, read and written within the limits on size, time and memory."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from a2a_gateway.config.limits import KIB
from a2a_gateway.edge.grpc.connection import GrpcConnection
from a2a_gateway.edge.http.body import body_timed_out
from a2a_gateway.edge.http.request import CALLER, DISCONNECTED, note_disconnect
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.net.byte_budget import REQUESTS, SMALL_BYTES
from a2a_gateway.net.grpc_library import grpc

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_LEAST_PROGRESS_BYTES = KIB  # More than the pings that even a stalled connection carries.


class GrpcStream:
    """The HTTP/2 stream of one call. The connection limiter counts its unread response, and may evict it."""

    _writing: asyncio.Task[None] | None = None
    _progress_check: asyncio.TimerHandle | None = None
    _read_deadline: asyncio.Timeout | None = None
    _read_refusal: Refusal | None = None
    _has_begun = False

    def __init__(self, context: grpc.aio.ServicerContext[bytes, bytes], connection: GrpcConnection) -> None:
        self._context, self._connection, self._limits = context, connection, connection.limits
        self.state: dict[str, Any] = {}
        """The `state` of the request's scope."""

    @property
    def caller(self) -> str:
        return str(self.state.get(CALLER, ""))

    @property
    def waits_for_caller(self) -> bool:
        return bool(self._read_deadline or (self._writing and not self._writing.done()))

    @property
    def is_abandoned(self) -> bool:
        return DISCONNECTED in self.state

    def cut_off(self) -> None:
        """Close the whole connection, since grpcio's server cannot reset a stream that has data waiting."""
        self._connection.cut_off()

    def abandon(self) -> None:
        """Note that the caller has cancelled the call, passed its deadline or disconnected."""
        note_disconnect(self.state)

    async def read(self) -> bytes:
        """Return the request message. Raises Refusal."""
        content: object = None
        self._reservation = REQUESTS.claim_for_this_task(self.caller)
        self._connection.begin_upload(self)
        try:
            async with asyncio.timeout(self._limits.request_seconds) as self._read_deadline:
                with suppress(grpc.aio.BaseError):
                    content = await self._context.read()
        except TimeoutError:
            raise self._read_refusal or body_timed_out(self._limits.request_seconds) from None
        finally:
            self._read_deadline = self._read_refusal = None
            self._connection.end_upload(self, len(content) if isinstance(content, bytes) else None)
        if not isinstance(content, bytes):
            raise Refusal(Reason.INVALID_REQUEST, "The call has no request message.", cause="no whole message came")
        self._reserve(len(content))
        return content

    def note_arrived(self, size: int) -> None:
        if size > SMALL_BYTES and self._read_deadline and not (self._read_refusal or self._read_deadline.expired()):
            try:
                self._reserve(size - size // 64 - SMALL_BYTES)  # Less the most that framing can account for.
            except Refusal as refusal:
                self._read_refusal = refusal
                self._read_deadline.reschedule(0)

    async def write(self, content: bytes | None, metadata: Mapping[str, str]) -> None:
        """Send a message, after the metadata if that has not been sent. This waits while the caller is not reading.

        grpcio cannot take a message back, so a cancellation ends only the waiting.
        """
        if self._writing:
            await asyncio.shield(self._writing)
        if not self.is_abandoned:
            self._writing = asyncio.create_task(self._write(content, metadata))
            await asyncio.shield(self._writing)

    def set_status(self, code: int, message: str, trailers: Mapping[str, str | bytes]) -> None:
        """Set what grpcio sends when the call's handler returns."""
        self._context.set_code(_CODES[code])
        self._context.set_details(message)
        self._context.set_trailing_metadata(tuple((name.lower(), value) for name, value in trailers.items()))

    def _reserve(self, size: int) -> None:
        if size > self._limits.message_bytes:
            raise over_limit("The request", "message_bytes", self._limits.message_bytes)
        if size > SMALL_BYTES or self._reservation.size:
            self._reservation.resize(size)

    async def _write(self, content: bytes | None, metadata: Mapping[str, str]) -> None:
        self._require_progress(None, asyncio.get_running_loop().time() + self._limits.stream_seconds)
        self._connection.limiter.note_unread(self, len(content or b""))
        try:
            if not self._has_begun:
                self._has_begun = True
                await self._context.send_initial_metadata(tuple((key.lower(), text) for key, text in metadata.items()))
            if content is not None:
                await self._context.write(content)
        except grpc.aio.BaseError:
            self.abandon()
        finally:
            self._connection.limiter.note_unread(self, 0)
            if self._progress_check:
                self._progress_check.cancel()

    def _require_progress(self, sent_before: int | None, last_moment: float) -> None:
        loop, sent = asyncio.get_running_loop(), self._connection.sent_bytes
        if sent_before is not None and (sent - sent_before < _LEAST_PROGRESS_BYTES or loop.time() > last_moment):
            self._connection.cut_off_slow_reader()
        else:
            seconds = self._limits.request_seconds
            self._progress_check = loop.call_later(seconds, self._require_progress, sent, last_moment)
