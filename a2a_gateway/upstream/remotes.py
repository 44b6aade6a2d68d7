"""All that a revision has the gateway fetch from others."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway.config.settings import Tls
from a2a_gateway.identity.clients import Client
from a2a_gateway.identity.outsiders import Issuer
from a2a_gateway.identity.upstream_tokens import UpstreamTokens
from a2a_gateway.upstream.admission import Agent
from a2a_gateway.upstream.card_fetch import Fetcher
from a2a_gateway.upstream.card_watch import Registry
from a2a_gateway.upstream.client_cards import ClientCards
from a2a_gateway.upstream.directory import Directory
from a2a_gateway.upstream.providers import Providers
from a2a_gateway.upstream.refreshing import Fetches
from a2a_gateway.upstream.sandbox.protected import NamedFiles
from a2a_gateway.upstream.tools.definitions import ToolServer
from a2a_gateway.upstream.tools.servers import ToolServers


class Remotes:
    def __init__(
        self,
        home: Path,
        session: aiohttp.ClientSession,
        registry: Registry,
        tokens: UpstreamTokens,
        tls: Tls | None,
    ) -> None:
        self._tls, self.fetches = tls, Fetches()
        self.directory = Directory(home, session, registry, self.fetches)
        self.client_cards = ClientCards(Fetcher(session, registry.limits), self.fetches)
        self.providers = Providers(home, session, registry.limits, self.fetches)
        self.tool_servers = ToolServers(home, session, registry, tokens, self.fetches)

    def register(
        self,
        agents: Collection[Agent],
        clients: Iterable[Client],
        issuers: Collection[Issuer],
        tool_servers: Collection[ToolServer],
    ) -> None:
        upstreams = [*(agent.entry for agent in agents), *(server.entry for server in tool_servers)]
        self.tool_servers.register(tool_servers, NamedFiles.of(self._tls, upstreams, (each.entry for each in issuers)))
        self.directory.register(agents)
        self.client_cards.register(clients)
        self.providers.register(issuers)

    async def refresh_due(self) -> None:
        for each in (self.directory, self.client_cards, self.providers, self.tool_servers):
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
