"""This module makes one call on a gRPC channel, within the byte budget and the limit on an upstream's silence."""

import asyncio
from collections.abc import Collection, Mapping

from yarl import URL

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.net.byte_budget import CURRENT_CALLER, REPLIES, SMALL_BYTES, ByteReservation
from a2a_gateway.net.grpc_channels import GrpcChannelPool, RelayedGrpcChannel
from a2a_gateway.net.grpc_library import grpc
from a2a_gateway.net.http_errors import UpstreamSilent

_PREFIX_BYTES = 5  # Each message comes after a flag and its length.


class GrpcCall:
    """A gRPC call is one request and its response's messages. Closing it cancels the call, and frees the channel."""

    def __init__(
        self,
        pool: GrpcChannelPool,
        channel: RelayedGrpcChannel,
        limits: Limits,
        path: str,
        request: bytes,
        headers: Mapping[str, str],
    ) -> None:
        self._pool, self._channel, self._silence_seconds = pool, channel, limits.upstream_silence_seconds
        url = URL(channel.destination[0])
        self._parties = f"{url.host}:{url.port}", CURRENT_CALLER.get()
        self._reservation, self._latest_bytes, self._arrived_bytes = ByteReservation(REPLIES, *self._parties), 0, 0
        self._silence: asyncio.Timeout | None = None
        self._over_budget: Refusal | None = None
        # On the wire every response is a stream.
        method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.channel.unary_stream(path)
        self._rpc = method(request, metadata=tuple((name.lower(), value) for name, value in headers.items()))
        self._is_closed = self._is_interrupted = False
        channel.on_input = self._note_input

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed, self._channel.on_input = True, None
        self._reservation.release()
        self._rpc.cancel()
        # A server that fell silent may be gone, and the rest of a large message would count against the next call.
        if not (self._is_interrupted or self._over_budget) and self._arrived_bytes <= SMALL_BYTES:
            self._pool.give_back(self._channel)
        else:
            self._pool.discard(self._channel)

    def is_idle(self) -> bool:
        """Return whether the next message is awaited, and no part of it has arrived."""
        return self._silence is not None and not self._arrived_bytes

    async def read(self) -> bytes | None:
        """Return the next message, or None after the last. Raises AioRpcError, UpstreamSilent or Refusal.

        A large message counts against the budget until the next one arrives, because its consumers keep it that long.
        """
        try:
            async with asyncio.timeout(self._silence_seconds) as self._silence:
                content = await self._rpc.read()
        except TimeoutError:
            self._is_interrupted = True
            raise UpstreamSilent from None
        except asyncio.CancelledError:
            self._is_interrupted = True
            raise
        except grpc.aio.AioRpcError:
            if self._over_budget is None:
                raise
        finally:
            self._silence = None
        if self._over_budget:
            raise self._over_budget
        if not isinstance(content, bytes):
            return None
        self._latest_bytes = len(content)
        self._arrived_bytes -= _PREFIX_BYTES + len(content)
        self._reserve()
        return content

    async def read_only_message(self) -> bytes | None:
        """Return the one message of a response that does not stream, or None if there is any other number of them."""
        if (content := await self.read()) is None or await self.read() is not None:
            return None
        if len(content) > SMALL_BYTES:
            self._reservation.release()
            REPLIES.claim_for_this_task(*self._parties).resize(len(content))
        return content

    async def metadata_values(self, names: Collection[str]) -> list[str]:
        """Return the values of these names in the response's headers, and in its trailers if they have arrived."""
        received = [
            *await self._rpc.initial_metadata(),
            *(await self._rpc.trailing_metadata() if self._rpc.done() else ()),
        ]
        wanted = {name.lower() for name in names}
        return [value for name, value in received if name in wanted and isinstance(value, str)]

    def _note_input(self, size: int) -> None:
        """Count bytes as they arrive, since grpcio shows a message only once it is whole."""
        if self._silence and not self._silence.expired():
            self._silence.reschedule(asyncio.get_running_loop().time() + self._silence_seconds)
        self._arrived_bytes += size
        try:
            self._reserve()
        except Refusal as refusal:
            self._over_budget = refusal
            self._channel.cut_off()

    def _reserve(self) -> None:
        size = sum(size for size in (self._latest_bytes, self._arrived_bytes) if size > SMALL_BYTES)
        if size != self._reservation.size:
            self._reservation.resize(size)
