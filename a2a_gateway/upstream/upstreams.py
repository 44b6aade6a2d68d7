"""This module builds the registries of all servers that the active policy revision has the gateway fetch from."""

import asyncio
from collections.abc import Collection
from pathlib import Path
from typing import Any

from a2a_gateway._lib import clock
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.settings import Settings
from a2a_gateway.identity.clients import RegisteredClient
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.net.http import HttpClient
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.card_approvals import ApprovedCardRow
from a2a_gateway.upstream.a2a.card_fetcher import AgentCardFetcher
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.a2a.card_watcher import AgentCardWatcher
from a2a_gateway.upstream.a2a.client_cards import ClientCardRegistry
from a2a_gateway.upstream.a2a.registry import AgentRegistry
from a2a_gateway.upstream.accounts.login import AccountLogins
from a2a_gateway.upstream.change_notices import UpstreamChangeRow
from a2a_gateway.upstream.client_documents import ClientDocumentFetcher
from a2a_gateway.upstream.client_keys import ClientKeyRegistry
from a2a_gateway.upstream.fetch import DocumentFetcher
from a2a_gateway.upstream.identity_providers import IdentityProviders
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.process_pool import StdioProcessPool
from a2a_gateway.upstream.mcp.registry import ToolServerRegistry, client_for
from a2a_gateway.upstream.mcp.resource_cache import ResourceCache
from a2a_gateway.upstream.mcp.sandbox.protected_files import ProtectedSecretFiles
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox
from a2a_gateway.upstream.mcp.tool_watcher import ApprovedToolRow, ToolListWatcher
from a2a_gateway.upstream.refresh import BackgroundTasks


class Upstreams:
    """Upstreams owns the registries of agents, clients' cards and keys, identity providers and tool servers."""

    def __init__(
        self,
        home: Path,
        session: HttpClient,
        store: Store,
        audit: AuditLog,
        limits: Limits,
        publisher: CardPublisher,
        minter: UpstreamTokenMinter,
        settings: Settings,
        accounts: AccountLogins,
    ) -> None:
        tasks, pool = BackgroundTasks(), StdioProcessPool(ProcessSandbox(home, ProtectedSecretFiles()), limits)

        def watch_card(agent: RegisteredAgent) -> AgentCardWatcher:
            return AgentCardWatcher(AgentCardFetcher(agent, home, session, limits), store, audit, publisher, tasks)

        def watch_tools(server: RegisteredToolServer) -> ToolListWatcher:
            def mint() -> str:
                return minter.mint_for_tools(None, server.name, "", clock.system())

            gateway = ToolCaller("", accounts.of(None, server) if server.entry.accounts else mint)
            client = client_for(server, home, session, pool, limits)
            return ToolListWatcher(server, client, gateway, store, audit, limits, tasks)

        self._settings, self._tasks = settings, tasks
        self._publisher = publisher
        self.client_documents = ClientDocumentFetcher(home, settings)
        self.agent_registry = AgentRegistry(watch_card, limits)
        self.client_cards = ClientCardRegistry(DocumentFetcher(session, limits), tasks)
        self.client_keys = ClientKeyRegistry(DocumentFetcher(session, limits), self.client_documents, tasks)
        self.providers = IdentityProviders(home, session, limits, tasks)
        self.tool_servers = ToolServerRegistry(watch_tools, pool, limits, tasks)
        self.resources, self.processes = ResourceCache(limits, tasks), pool
        store.replicas.follow(ApprovedCardRow, self.agent_registry.note_approval)
        store.replicas.follow(ApprovedToolRow, self.tool_servers.note_approval)
        store.replicas.follow(UpstreamChangeRow, self.agent_registry.note_change)
        store.replicas.follow(UpstreamChangeRow, self.tool_servers.note_change)

    def register(
        self,
        agents: Collection[RegisteredAgent],
        clients: Collection[RegisteredClient],
        issuers: Collection[FederatedIssuer],
        tool_servers: Collection[RegisteredToolServer],
        *,
        users_can_sign_in: bool,
    ) -> None:
        """Give each registry the entries of a new policy revision."""
        entries = [*(agent.entry for agent in agents), *(server.entry for server in tool_servers)]
        files = ProtectedSecretFiles.of(self._settings, entries, (issuer.entry for issuer in issuers))
        self.tool_servers.register(tool_servers, files)
        oauth, has_app = self._settings.oauth, any(client.entry.redirect_uris for client in clients)
        may_have_app = has_app or oauth.dynamic_registration or oauth.metadata_documents
        self._publisher.offers_sign_in = users_can_sign_in and may_have_app
        self.agent_registry.register(agents)
        self.register_clients(clients)
        self.providers.register(issuers)

    def register_clients(self, clients: Collection[RegisteredClient]) -> None:
        """Give the registries the clients alone, as when one enrolls."""
        self.client_cards.register(clients)
        self.client_keys.register(clients)

    async def refresh_due(self) -> None:
        for each in (self.agent_registry, self.client_cards, self.client_keys, self.providers, self.tool_servers):
            await each.refresh_due()

    async def problems(self, *, refreshed: bool = True) -> list[dict[str, Any]]:
        """Return the problems with clients' cards and keys, identity providers and tool servers, for `status`."""
        registries = (self.client_cards, self.client_keys, self.providers, self.tool_servers)
        if refreshed:
            await asyncio.gather(self.client_cards.settle_all(), *(each.settle() for each in registries[1:]))
        return [problem for registry in registries for problem in registry.problems()]

    async def close(self) -> None:
        await self._tasks.close()
        await self.tool_servers.close()
