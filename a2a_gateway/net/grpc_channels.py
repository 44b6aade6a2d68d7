"""This module keeps grpcio's channels to upstreams, each on one connection that the gateway itself has opened.

grpcio would resolve names, choose a proxy, verify certificates and reconnect by its own rules. So it is given only a
Unix socket, which takes one connection and relays it. As in HTTP/1.1, a connection carries one call at a time: its
bytes then count against that call's budget, and no caller's streams can use up what a server allows on a connection.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress

from yarl import URL

from a2a_gateway.config.limits import KIB, Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.net.grpc_library import grpc
from a2a_gateway.net.http2 import Http2DataCounter, Streams, open_streams, read_server_preface
from a2a_gateway.net.http_head import USER_AGENT
from a2a_gateway.net.relay_sockets import RelaySockets

_IDLE_SECONDS = 10
_PIECE_BYTES = 64 * KIB
_READY = grpc.ChannelConnectivity.READY
_LARGEST_OPTION = 2**31 - 1

_Destination = tuple[str, ssl.SSLContext | None]


class RelayedGrpcChannel:
    """A relayed gRPC channel is a channel of grpcio's, with the only connection that it will ever have."""

    channel: grpc.aio.Channel

    def __init__(self, destination: _Destination) -> None:
        self.destination = destination
        self.on_input: Callable[[int], None] | None = None
        """The function that is called for each piece from the server, with the bytes of messages that it brings."""
        self._counter = Http2DataCounter()
        self._parts, self._pumps = AsyncExitStack(), list[asyncio.Task[None]]()

    async def open(self, limits: Limits, proxy: OutboundProxy | None) -> None:
        """Connect to the server. Raises OSError, after which the channel must still be closed."""
        async with asyncio.timeout(limits.connect_seconds):
            from_server, to_server = await open_streams(*self.destination, proxy)
            self._parts.callback(to_server.transport.abort)
            from_grpcio, to_grpcio = await self._start_grpcio(limits)
            self._parts.callback(to_grpcio.transport.abort)
            self._pumps.append(asyncio.create_task(_pump(from_grpcio, to_server, lambda piece: None)))
            to_grpcio.write(first_header := await read_server_preface(from_server))
            self._counter.feed(first_header)
        self._pumps.append(asyncio.create_task(_pump(from_server, to_grpcio, self._note_input)))

    @property
    def is_usable(self) -> bool:
        """Whether a call can start. That also ends when the server says GOAWAY, though it may keep the connection."""
        return not any(pump.done() for pump in self._pumps) and self.channel.get_state() is _READY

    def cut_off(self) -> None:
        """Stop relaying, which fails the call that is open."""
        for pump in self._pumps:
            pump.cancel()

    async def close(self) -> None:
        self.cut_off()
        await self._parts.aclose()

    def _note_input(self, piece: bytes) -> None:
        size = self._counter.feed(piece)
        if self.on_input:
            self.on_input(size)

    async def _start_grpcio(self, limits: Limits) -> Streams:
        sockets = self._parts.enter_context(closing(RelaySockets()))
        sockets.listen()
        self.channel = grpc.aio.insecure_channel(sockets.server, _options(URL(self.destination[0]), limits))
        self._parts.push_async_callback(self.channel.close, None)
        self.channel.get_state(try_to_connect=True)
        return await asyncio.open_unix_connection(sock=await sockets.accept())


class GrpcChannelPool:
    """The gRPC channel pool lends out channels, and closes those that have been idle for a few seconds.

    A destination includes the TLS context, so no call reuses a channel once its upstream's entry or TLS files change.
    """

    def __init__(self, limits: Limits, proxy: OutboundProxy | None) -> None:
        self._limits, self._proxy = limits, proxy
        self._idle: dict[_Destination, dict[RelayedGrpcChannel, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def take(self, url: str, tls: ssl.SSLContext | None) -> RelayedGrpcChannel:
        """Return a channel for one call, after which it goes to `give_back` or `discard`. Raises OSError."""
        while idle := self._idle.get((url, tls)):
            channel = next(reversed(idle))
            if channel.is_usable:
                self._end_idling(channel)
                return channel
            self.discard(channel)
        channel = RelayedGrpcChannel((url, tls))
        try:
            await channel.open(self._limits, self._proxy)
        except BaseException:
            self.discard(channel)
            raise
        return channel

    def give_back(self, channel: RelayedGrpcChannel) -> None:
        timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.discard, channel)
        self._idle.setdefault(channel.destination, {})[channel] = timer

    def discard(self, channel: RelayedGrpcChannel) -> None:
        self._end_idling(channel)
        self._closing.add(task := asyncio.create_task(channel.close()))
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for channel in [channel for idle in self._idle.values() for channel in idle]:
            self.discard(channel)
        await asyncio.gather(*self._closing)

    def _end_idling(self, channel: RelayedGrpcChannel) -> None:
        idle = self._idle.get(channel.destination, {})
        if timer := idle.pop(channel, None):
            timer.cancel()
            if not idle:
                del self._idle[channel.destination]


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, note: Callable[[bytes], None]) -> None:
    """Copy one direction of a connection, and then hang up on the receiver."""
    with suppress(OSError), closing(writer):
        while (piece := await reader.read(_PIECE_BYTES)) and not writer.is_closing():
            note(piece)
            writer.write(piece)
            await writer.drain()


def _options(url: URL, limits: Limits) -> list[tuple[str, int | str]]:
    return [
        ("grpc.default_authority", url.host_port_subcomponent or ""),
        ("grpc.http2_scheme", url.scheme),  # grpcio sees no TLS, and some servers refuse a scheme that is not theirs.
        ("grpc.primary_user_agent", USER_AGENT),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.enable_channelz", 0),
        ("grpc.max_receive_message_length", min(limits.message_bytes, _LARGEST_OPTION)),
        ("grpc.max_metadata_size", min(limits.header_bytes, _LARGEST_OPTION)),
        ("grpc.compression_enabled_algorithms_bitset", 1),  # None: grpcio would inflate a message outside any budget.
        ("grpc.http2.bdp_probe", 0),  # So grpcio takes only 64 KiB of the events that a slow caller has yet to read.
    ]
