"""All that a revision has the gateway fetch from others."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway.config.settings import TlsSettings
from a2a_gateway.identity.clients import RegisteredClient
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.card_watcher import Registry
from a2a_gateway.upstream.a2a.client_cards import ClientCardRegistry
from a2a_gateway.upstream.a2a.registry import AgentRegistry
from a2a_gateway.upstream.fetch import DocumentFetcher
from a2a_gateway.upstream.identity_providers import IdentityProviders
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.registry import ToolServerRegistry
from a2a_gateway.upstream.mcp.sandbox.protected import CredentialFiles
from a2a_gateway.upstream.refresh import BackgroundTasks


class Upstreams:
    def __init__(
        self,
        home: Path,
        session: aiohttp.ClientSession,
        registry: Registry,
        tokens: UpstreamTokenMinter,
        tls: TlsSettings | None,
    ) -> None:
        self._tls, self.fetches = tls, BackgroundTasks()
        self.agent_registry = AgentRegistry(home, session, registry, self.fetches)
        self.client_cards = ClientCardRegistry(DocumentFetcher(session, registry.limits), self.fetches)
        self.providers = IdentityProviders(home, session, registry.limits, self.fetches)
        self.tool_servers = ToolServerRegistry(home, session, registry, tokens, self.fetches)

    def register(
        self,
        agents: Collection[RegisteredAgent],
        clients: Iterable[RegisteredClient],
        issuers: Collection[FederatedIssuer],
        tool_servers: Collection[RegisteredToolServer],
    ) -> None:
        upstreams = [*(agent.entry for agent in agents), *(server.entry for server in tool_servers)]
        self.tool_servers.register(
            tool_servers, CredentialFiles.of(self._tls, upstreams, (each.entry for each in issuers))
        )
        self.agent_registry.register(agents)
        self.client_cards.register(clients)
        self.providers.register(issuers)

    async def refresh_due(self) -> None:
        for each in (self.agent_registry, self.client_cards, self.providers, self.tool_servers):
            await each.refresh_due()

    async def problems(self) -> list[dict[str, Any]]:
        return [
            *await self.client_cards.problems(),
            *await self.providers.problems(),
            *await self.tool_servers.problems(),
        ]

    async def close(self) -> None:
        await self.fetches.close()
        await self.tool_servers.close()
