"""Accepting connections. The event loop's own server would not count one until its TLS handshake had ended."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, cast

from a2a_gateway.config.limits import Limits
from a2a_gateway.edge.http.connection_limiter import ConnectionLimiter, EvictableConnection
from a2a_gateway.edge.http.response_head import raw_refusal_response
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.net.descriptors import socket_ceiling

_ACCEPTS_PER_TURN = 16  # An evicted connection frees its descriptor only in a later turn of the loop.
_PAUSE_SECONDS = 0.1
BACKLOG = 2048


class AcceptedConnection(EvictableConnection, Protocol):
    """The asyncio protocol of a connection: HTTP/1.1, or the relay of gRPC."""

    limits: Limits


class SocketListener:
    """The listener accepts sockets within the connection limit, and starts TLS and its protocol on each."""

    def __init__(
        self,
        listening: socket.socket,
        tls: Callable[[], ssl.SSLContext] | None,
        limiter: ConnectionLimiter,
        new_protocol: Callable[[socket.socket], AcceptedConnection],
    ) -> None:
        """`tls` returns the context for the next connection."""
        self._listening, self._tls, self._limiter, self._new_protocol = listening, tls, limiter, new_protocol
        self._loop, self._ceiling = asyncio.get_running_loop(), socket_ceiling()
        self._connecting: dict[AcceptedConnection, asyncio.Task[None]] = {}
        self._pause: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._listening.setblocking(False)
        self._loop.add_reader(self._listening.fileno(), self._accept)

    def close(self) -> None:
        """Refuse new connections. Those in the kernel's queue are accepted, as their callers may have sent a call."""
        self._accept(BACKLOG)
        self._loop.remove_reader(self._listening.fileno())
        self._listening.close()
        if self._pause:
            self._pause.cancel()

    async def wait_for_handshakes(self) -> None:
        if self._connecting:
            await asyncio.wait(self._connecting.values())

    def cut_off_handshakes(self) -> None:
        for protocol in self._connecting:
            protocol.cut_off()

    def _accept(self, most: int = _ACCEPTS_PER_TURN) -> None:
        for _ in range(most):
            try:
                connection, _address = self._listening.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:  # The socket stays readable, so trying again at once would spin.
                self._limiter.warn(f"connections cannot be accepted: {error.strerror}")
                self._loop.remove_reader(self._listening.fileno())
                if self._pause:
                    self._pause.cancel()
                self._pause = self._loop.call_later(_PAUSE_SECONDS, self.start)
                return
            self._admit(connection)

    def _admit(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        if self._limiter.is_full or connection.fileno() >= self._ceiling:
            limit = f"the limit open_connections ({self._limiter.max_connections})"
            self._limiter.warn(f"at {limit}, or out of descriptors for sockets: idle connections make way for new ones")
            if not self._limiter.make_room():
                self._refuse(connection, limit)
                return
        protocol = self._new_protocol(connection)
        self._limiter.enter(protocol)
        self._connecting[protocol] = self._loop.create_task(self._connect(connection, protocol))

    async def _connect(self, connection: socket.socket, protocol: AcceptedConnection) -> None:
        tls, seconds = (self._tls(), protocol.limits.request_seconds) if self._tls else (None, None)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(
                lambda: cast(asyncio.Protocol, protocol), connection, ssl=tls, ssl_handshake_timeout=seconds
            )
        except OSError:
            self._limiter.leave(protocol)
            connection.close()
        finally:
            del self._connecting[protocol]

    def _refuse(self, connection: socket.socket, limit: str) -> None:
        message = f"The gateway is at {limit}."
        refusal = Refusal(Reason.OVERLOADED, message, metadata={"limit": "open_connections"}, retry_after=1)
        with connection, suppress(OSError):
            if not self._tls:
                connection.send(raw_refusal_response(refusal))
