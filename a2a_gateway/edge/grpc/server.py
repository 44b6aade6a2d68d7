"""The gRPC server, which passes every call to the gate."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self
from urllib.parse import unquote

from a2a_gateway.config.limits import Limits
from a2a_gateway.edge.grpc.connection import GrpcConnection
from a2a_gateway.edge.grpc.exchange import GrpcDependencies, GrpcExchange
from a2a_gateway.edge.grpc.stream import GrpcStream
from a2a_gateway.edge.http.connection_limiter import ConnectionLimiter
from a2a_gateway.edge.http.request import CLIENT_CERTIFICATE, GatedRequest, scope_headers
from a2a_gateway.gate.gate import Gate
from a2a_gateway.net.grpc_library import grpc
from a2a_gateway.net.relay_sockets import RelaySockets

log = logging.getLogger(__name__)

_LAST_STATUS_SECONDS = 1  # The time for a call that was cut off at the end of the drain to tell its caller.
_MIN_PING_SECONDS = 5


class GrpcServer(grpc.GenericRpcHandler):
    """grpcio's server on a Unix socket, and the relayed connections that it serves."""

    _stopping: asyncio.Task[None] | None = None
    _is_retiring = False

    def __init__(
        self, gate: Gate, parts: GrpcDependencies, limiter: ConnectionLimiter, tasks: set[asyncio.Task[None]]
    ) -> None:
        """Each call's task is in `tasks` while it runs. The process drains those, and then cancels them."""
        self._gate, self._parts, self._limits, self._limiter = gate, parts, parts.http.limits, limiter
        self._tasks = tasks
        self._connections: dict[str, GrpcConnection] = {}

    async def __aenter__(self) -> Self:
        self._sockets = RelaySockets()
        self._server = grpc.aio.server(handlers=[self], options=_options(self._limits))
        self._server.add_insecure_port(self._sockets.server)
        await self._server.start()
        return self

    def retire_connections(self, *, also_later_ones: bool) -> None:
        self._is_retiring |= also_later_ones
        for connection in self._connections.values():
            connection.retire()

    async def wait_until_closed(self) -> None:
        for connection in list(self._connections.values()):
            await connection.closed.wait()

    def begin_drain(self) -> None:
        """Take no more calls. Those that are open go on."""
        self._stopping = asyncio.create_task(self._server.stop(self._limits.drain_seconds + _LAST_STATUS_SECONDS))

    async def __aexit__(self, *_: object) -> None:
        """Stop grpcio, and wait for the last responses to be relayed."""
        await (self._stopping or self._server.stop(None))
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_STATUS_SECONDS):
                await self.wait_until_closed()
        self._sockets.close()

    def new_connection(self, accepted: socket.socket) -> GrpcConnection:
        return GrpcConnection(accepted, self._limits, self._limiter, self._sockets, self._connections)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Return the one handler, for any method, so that the gate also refuses and records an unknown one."""
        method = handler_call_details.method

        async def serve(_: AsyncIterator[bytes], context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
            await self._serve(method, context)

        # On the wire every method is a stream. This kind of handler starts before grpcio has read the message.
        return grpc.stream_stream_rpc_method_handler(serve)

    async def _serve(self, method: str, context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
        """Run the call in a task of its own. grpcio cancels this one at a disconnect, which is the gate's to handle."""
        context.set_code(grpc.StatusCode.UNAVAILABLE)  # So a call ends cleanly only once its whole answer is written.
        connection = self._connections.get(unquote(context.peer()))
        if not (connection and connection.is_relayed):
            return  # It has closed, or did not come through the listener.
        stream = GrpcStream(context, connection)
        metadata = context.invocation_metadata() or ()
        scope = {
            "type": "http",
            "method": "POST",
            "path": method,
            "raw_path": method.encode(),
            "path_params": {},
            **scope_headers((name.encode(), value.encode()) for name, value in metadata if isinstance(value, str)),
            "client": connection.client,
            "state": stream.state,
            CLIENT_CERTIFICATE: connection.certificate,
        }
        exchange = GrpcExchange(self._parts, GatedRequest(scope), stream)
        self._tasks.add(task := asyncio.create_task(self._handle(exchange)))
        task.add_done_callback(self._tasks.discard)
        connection.begin_call(stream)
        if self._is_retiring:
            connection.retire()
        self._limiter.note_use(connection)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            stream.abandon()
            raise
        finally:
            connection.calls.remove(stream)

    async def _handle(self, exchange: GrpcExchange) -> None:
        # This is the top of the call's task, so a cancellation has nowhere further to go.
        with exchange.observation, suppress(asyncio.CancelledError):
            try:
                await self._gate.handle(exchange)
            except Exception:  # grpcio would send the error's text to the caller.
                log.exception("the response of decision %s failed", exchange.decision_id)


def _options(limits: Limits) -> list[tuple[str, int]]:
    def milliseconds(seconds: float) -> int:
        return min(2**31 - 2, max(1, round(1000 * seconds)))

    return [
        ("grpc.max_receive_message_length", -1),  # GrpcStream refuses a large message, with a reason and a record.
        ("grpc.compression_enabled_algorithms_bitset", 1),  # None: grpcio would inflate a message outside any budget.
        ("grpc.http2.bdp_probe", 0),  # So a call can send only 64 KiB before it is authenticated.
        ("grpc.max_metadata_size", limits.header_bytes),
        ("grpc.absolute_max_metadata_size", limits.header_bytes),
        ("grpc.max_concurrent_streams", 2 * limits.open_calls),  # More, so that it is the gate that refuses.
        ("grpc.max_allowed_incoming_connections", 2 * limits.open_connections),  # For those that are not relayed.
        ("grpc.server_handshake_timeout_ms", milliseconds(limits.request_seconds)),
        ("grpc.max_connection_idle_ms", milliseconds(limits.request_seconds)),
        ("grpc.keepalive_time_ms", milliseconds(limits.keep_alive_seconds)),
        ("grpc.keepalive_timeout_ms", milliseconds(limits.request_seconds)),
        ("grpc.http2.ping_timeout_ms", milliseconds(limits.request_seconds)),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", milliseconds(_MIN_PING_SECONDS)),
        ("grpc.enable_channelz", 0),
    ]
