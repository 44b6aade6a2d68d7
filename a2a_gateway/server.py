"""The server runs the gateway as a process, with its socket, TLS and signals."""

import asyncio
import logging
import os
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import uvloop

from a2a_gateway._lib.extras import require_extra
from a2a_gateway._lib.offload import use_fair_executor
from a2a_gateway._lib.periodic import repeating
from a2a_gateway.app import RunningGateway, open_gateway
from a2a_gateway.config.home import SETTINGS_FILE, Home
from a2a_gateway.config.settings import LogFormat, Settings
from a2a_gateway.config.urls import bracketed
from a2a_gateway.edge.http.connection import LAST_REQUEST_SECONDS, HttpServerState, InboundConnection
from a2a_gateway.edge.http.connection_limiter import ConnectionLimiter
from a2a_gateway.edge.http.listener import BACKLOG, AcceptedConnection, SocketListener
from a2a_gateway.edge.tls import RENEWAL_CHECK_SECONDS, ListenerTls
from a2a_gateway.errors import ConfigError, GatewayError, PostgresUnavailable, Reason, Refusal
from a2a_gateway.net import byte_budget, descriptors
from a2a_gateway.protocol.bindings import grpc_origin
from a2a_gateway.telemetry.logs import log_to_stderr

if TYPE_CHECKING:
    from a2a_gateway.edge.grpc.server import GrpcServer

log = logging.getLogger(__name__)

_DRAIN_CHECK_SECONDS = 0.1


def serve(home: Home, log_format: LogFormat | None = None) -> None:
    """Run the gateway until it is told to stop."""
    try:
        settings = home.read_settings()
        log_format = log_format or settings.log.format
        _serve(home, settings.model_copy(update={"log": settings.log.model_copy(update={"format": log_format})}))
    except GatewayError as error:
        if log_format != "json":
            raise
        log_to_stderr(log_format)  # Whatever reads this log must not miss why the gateway ended.
        log.critical("%s", error)
        raise SystemExit(error.exit_code) from None


def _serve(home: Home, settings: Settings) -> None:
    if settings.server.grpc_port:
        require_extra("grpc", "[server] grpc_port")
    tls = ListenerTls(home, settings.tls) if settings.tls else None
    os.umask(0o077)  # DuckDB makes its own files.
    log_to_stderr(settings.log.format)
    try:
        uvloop.run(_run(home, settings, tls))
    except Refusal as refusal:
        lost_postgres = settings.store.postgres_url and refusal.reason is Reason.STORE_UNAVAILABLE
        kind = PostgresUnavailable if lost_postgres else GatewayError
        raise kind(f"the gateway cannot start: {refusal.cause}") from None


class _Server:
    """The server has the listeners, which share one limit on connections, and takes the steps of a stop."""

    grpc: "GrpcServer | None" = None

    def __init__(self, gateway: RunningGateway, settings: Settings) -> None:
        limits = settings.limits
        self.limiter = ConnectionLimiter(_affordable_connections(limits.open_connections), limits.unread_bytes)
        self.state = HttpServerState(gateway.app, limits, self.limiter)
        self.should_stop = asyncio.Event()
        self._stop_delay_seconds, self._on_drain = settings.stop_delay_seconds, gateway.begin_stopping
        self._listeners: list[SocketListener] = []
        self._skips_drain = False

    def accept_on(
        self,
        listening: socket.socket,
        tls: Callable[[], ssl.SSLContext] | None,
        new_protocol: Callable[[socket.socket], AcceptedConnection],
    ) -> None:
        self._listeners.append(SocketListener(listening, tls, self.limiter, new_protocol))

    def retire_connections(self) -> None:
        """Have each caller close its connection after a response, so that no request meets a closing connection."""
        for connection in self.state.connections:
            connection.is_retired = True
        if self.grpc:
            self.grpc.retire_connections(also_later_ones=self.state.is_stopping)

    async def serve(self) -> None:
        """Serve until `should_stop` is set, and then let the open calls finish."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._handle_signal, number)
        for listener in self._listeners:
            listener.start()
        await self.should_stop.wait()
        await self._stop_listening()
        await self._drain()

    def _handle_signal(self, number: int) -> None:
        """After a first SIGTERM, serve on while a load balancer notices. Any other signal begins the drain."""
        if number == signal.SIGTERM and self._stop_delay_seconds and not self.state.is_stopping:
            log.info("stopping: /readyz fails, and calls are served for %g more seconds", self._stop_delay_seconds)
            asyncio.get_running_loop().call_later(self._stop_delay_seconds, self.should_stop.set)
        else:
            self._skips_drain |= number == signal.SIGINT and self.should_stop.is_set()
            self.should_stop.set()
        self._announce_stop()

    def _announce_stop(self) -> None:
        self.state.is_stopping = True
        self.retire_connections()

    async def _stop_listening(self) -> None:
        self._announce_stop()
        self._on_drain()
        for listener in self._listeners:
            listener.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_REQUEST_SECONDS):
                for listener in self._listeners:
                    await listener.wait_for_handshakes()
                if self.grpc:
                    await self.grpc.wait_until_closed()
        for listener in self._listeners:
            listener.cut_off_handshakes()

    async def _drain(self) -> None:
        state = self.state
        if self.grpc:
            self.grpc.begin_drain()
        for connection in list(state.connections):
            connection.shutdown()
        await asyncio.sleep(_DRAIN_CHECK_SECONDS)  # A gRPC call that has just arrived has no task yet.
        try:
            async with asyncio.timeout(state.limits.drain_seconds):
                while (state.connections or state.tasks) and not self._skips_drain:  # noqa: ASYNC110
                    await asyncio.sleep(_DRAIN_CHECK_SECONDS)
        except TimeoutError:
            log.error("the graceful stop is over the limit drain_seconds, so %d calls are cut off", len(state.tasks))
            for task in state.tasks:
                task.cancel()
        if state.tasks:  # They record that they were cut off.
            await asyncio.wait(state.tasks, timeout=1)


async def _run(home: Home, settings: Settings, tls: ListenerTls | None) -> None:
    use_fair_executor()
    byte_budget.REQUESTS.set_from(settings.limits)
    byte_budget.REPLIES.set_from(settings.limits)
    hangups = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangups.set)
    async with open_gateway(home, settings) as gateway:

        async def reload_on_hangup() -> None:
            while await hangups.wait():
                hangups.clear()
                try:
                    await gateway.active_policy.reload()
                    await gateway.keys.reload()
                except (ConfigError, Refusal) as error:
                    log.error("the old keys stay in use: %s", error)
                except Exception:
                    log.exception("the reload failed, and the old revision stays active")

        reloading = asyncio.create_task(reload_on_hangup())
        async with AsyncExitStack() as stack:
            server = _Server(gateway, settings)
            server.accept_on(
                stack.enter_context(_listen(settings.server.host, settings.server.port)),
                (lambda: tls.http) if tls else None,
                partial(InboundConnection, server.state),
            )
            if grpc_port := settings.server.grpc_port:
                await stack.enter_async_context(_serving_grpc(settings, grpc_port, tls, gateway, server))
            if tls:  # A connection must not outlast the CA that admitted its caller.
                renew = partial(tls.renew_if_changed, server.retire_connections)
                await stack.enter_async_context(repeating("renewing the certificate", renew, RENEWAL_CHECK_SECONDS))
            log.info("serving %s on %s:%d", settings.public_url, bracketed(settings.server.host), settings.server.port)
            gateway.store.applier.lost.add_done_callback(lambda _: server.should_stop.set())
            await server.serve()
        reloading.cancel()
    log.info("stopped")


@asynccontextmanager
async def _serving_grpc(
    settings: Settings, port: int, tls: ListenerTls | None, gateway: RunningGateway, server: _Server
) -> AsyncIterator[None]:
    from a2a_gateway.edge.grpc.exchange import GrpcDependencies
    from a2a_gateway.edge.grpc.server import GrpcServer

    parts = GrpcDependencies(gateway.http, gateway.a2a, grpc_origin(settings.public_url, str(settings.grpc_address)))
    with _listen(settings.server.host, port) as listening:
        async with GrpcServer(gateway.gate, parts, server.limiter, server.state.tasks) as grpc_server:
            server.accept_on(listening, (lambda: tls.grpc) if tls else None, grpc_server.new_connection)
            server.grpc = grpc_server
            log.info("serving gRPC at %s on %s:%d", settings.grpc_address, bracketed(settings.server.host), port)
            yield


def _affordable_connections(wanted: int) -> int:
    if (most := descriptors.raise_descriptor_limit(wanted)) < wanted:
        fix = f"raise it to {descriptors.descriptors_needed(wanted)} (ulimit -Hn, or LimitNOFILE)"
        log.warning("the limit on open files allows %d connections, not open_connections (%d); %s", most, wanted, fix)
    return most


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        address = f"{bracketed(host)}:{port}"
        raise GatewayError(f"cannot listen on {address}: {reason}; see [server] in {SETTINGS_FILE}") from None
