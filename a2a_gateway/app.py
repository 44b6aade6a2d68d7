"""The only place where the parts are wired together."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from starlette.routing import Router

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.cards.publish import PublishedCard, publish_card
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_keyring
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust import STORE_AGENT
from a2a_gateway.edge.exchange import Services
from a2a_gateway.edge.routes import build_router
from a2a_gateway.gate.admin import Admin
from a2a_gateway.gate.agent_calls import Agents
from a2a_gateway.gate.gate import Gate
from a2a_gateway.gate.in_force import InForce, RevisionRow
from a2a_gateway.gate.quotas import Quotas
from a2a_gateway.gate.state import OwnerRow, SharedState, UsedIdRow
from a2a_gateway.identity.tokens import AccessTokens, UpstreamTokens
from a2a_gateway.oauth.endpoint import TokenEndpoint
from a2a_gateway.skills.catalog import store_card
from a2a_gateway.skills.records import RecordRow
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.store import open_store
from a2a_gateway.store.tables import Epoch, Row
from a2a_gateway.upstream.admission import Route
from a2a_gateway.upstream.agent_client import AgentClient
from a2a_gateway.upstream.directory import Directory
from a2a_gateway.upstream.http import new_session

TABLES: tuple[type[Row], ...] = (Epoch, AuditRow, RecordRow, RevisionRow, OwnerRow, UsedIdRow)


@dataclass(frozen=True)
class Gateway:
    app: Router
    in_force: InForce


@asynccontextmanager
async def open_gateway(home: Home, settings: Settings) -> AsyncIterator[Gateway]:
    """Everything that can fail does so here, with its own exit code, before a request is accepted."""
    url, limits, keys = settings.public_url, settings.limits, read_keyring(home)

    def publish(route: Route) -> PublishedCard:
        return publish_card(route.card.card, route.agent.name, url, keys.card, route.internal_hosts)

    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(DataFolder(home.data), settings.store))
        audit = AuditLog(store, keys.digest, limits.anonymous_records_per_minute)
        await stack.enter_async_context(_in_background(audit.summarise_regularly()))
        session = await stack.enter_async_context(new_session(limits))
        directory = Directory(session, limits, audit, publish)
        stack.push_async_callback(directory.close)
        in_force = await InForce.start(home, store, audit, directory)

        state = SharedState(store)
        quotas = Quotas(state, limits)
        tokens = AccessTokens(url, keys.token, limits.access_token_seconds, store.epoch.id)
        agents = Agents(
            directory,
            AgentClient(session, limits),
            UpstreamTokens(url, keys.upstream, limits.upstream_token_seconds),
            state,
            limits,
            publish_card(store_card(), STORE_AGENT, url, keys.card),
        )
        gate = Gate(in_force, tokens, quotas, audit, store, limits)
        services = Services(url, limits, gate, agents, Admin(url, in_force, directory, audit, store), store)
        token_endpoint = TokenEndpoint(in_force, tokens, state, quotas, audit, store, limits)
        yield Gateway(build_router(services, token_endpoint, keys.published), in_force)


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
