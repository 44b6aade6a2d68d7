"""The wiring: the only place where the gateway's parts are built and handed to each other. Each stage is a module."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from a2a_gateway._lib.offload import tune_garbage_collector
from a2a_gateway.app.admin import start_admin
from a2a_gateway.app.agent_handlers import start_agent_handlers
from a2a_gateway.app.authorization_server import start_authorization_server
from a2a_gateway.app.config import read_startup_config
from a2a_gateway.app.gate import start_gate
from a2a_gateway.app.routes import start_routes
from a2a_gateway.app.state import start_state
from a2a_gateway.app.storage import rebuilder_for, start_storage
from a2a_gateway.app.tool_handlers import start_tool_handlers
from a2a_gateway.app.upstreams import start_upstreams_and_policy
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.home import Home
from a2a_gateway.config.settings import Settings
from a2a_gateway.edge.http.a2a import A2aHandlers
from a2a_gateway.edge.http.exchange import HttpDependencies
from a2a_gateway.edge.routes import GatewayRouter
from a2a_gateway.gate.gate import Gate
from a2a_gateway.handlers.mcp_notifications.waker import StreamWaker
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.reload.keys import KeyReloader
from a2a_gateway.store.store import Store

__all__ = ["RunningGateway", "open_gateway", "rebuilder_for"]


@dataclass(frozen=True)
class RunningGateway:
    """The parts of an open gateway that the server process uses: what its listeners call, and what SIGHUP reloads."""

    app: GatewayRouter
    gate: Gate
    http: HttpDependencies
    a2a: A2aHandlers
    active_policy: ActivePolicy
    keys: KeyReloader
    store: Store
    audit: AuditLog
    stream_waker: StreamWaker

    def begin_stopping(self) -> None:
        """End the notification streams, and let other replicas take over this one's callers."""
        self.stream_waker.stop()
        if self.http.forwarder:
            self.http.forwarder.stop()


@asynccontextmanager
async def open_gateway(home: Home, settings: Settings) -> AsyncIterator[RunningGateway]:
    """Build and start every part. A part that cannot start raises here, before any request is accepted.

    Each stage puts what it starts on the one stack, so the parts stop in the reverse order.
    """
    config = read_startup_config(home, settings)
    async with AsyncExitStack() as stack:
        storage = await start_storage(stack, config)
        upstream = await start_upstreams_and_policy(stack, config, storage)
        state = await start_state(stack, config, storage, upstream)
        gate = await start_gate(stack, config, storage, upstream, state)
        agents = await start_agent_handlers(stack, config, storage, upstream, state, gate)
        tools = await start_tool_handlers(stack, config, storage, upstream, state, gate, agents)
        admin = await start_admin(stack, config, storage, upstream, state, agents.outbox, tools.waker)
        oauth = start_authorization_server(stack, config, storage, upstream, state, gate)
        edge = start_routes(stack, config, storage, upstream, state, gate, agents, tools, admin, oauth)
        tune_garbage_collector()
        yield RunningGateway(
            app=edge.router,
            gate=gate.gate,
            http=edge.http,
            a2a=tools.a2a,
            active_policy=upstream.active_policy,
            keys=storage.key_reloader,
            store=storage.store,
            audit=storage.audit,
            stream_waker=tools.waker,
        )
