"""The tool servers of the revision in force."""

import asyncio
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.upstream_tokens import UpstreamTokens
from a2a_gateway.text import did_you_mean, quoted
from a2a_gateway.upstream.card_watch import Registry
from a2a_gateway.upstream.credentials import Credentials
from a2a_gateway.upstream.refreshing import Fetches
from a2a_gateway.upstream.sandbox.protected import NamedFiles
from a2a_gateway.upstream.sandbox.sandbox import Sandbox
from a2a_gateway.upstream.tools.client import ToolClient
from a2a_gateway.upstream.tools.definitions import ToolServer
from a2a_gateway.upstream.tools.over_http import OverHttp
from a2a_gateway.upstream.tools.pool import ProgramClient, ProgramPool
from a2a_gateway.upstream.tools.watch import ToolWatch

_PATIENCE_SECONDS = 3  # One slow server must not hold up the list of all the others' tools.
_CALLS_ASK_LESS_OFTEN = 30


def client_for(
    server: ToolServer, home: Path, session: aiohttp.ClientSession, pool: ProgramPool, limits: Limits
) -> ToolClient | ProgramClient:
    entry = server.entry
    if entry.url is None:
        return ProgramClient(server, pool)
    return ToolClient(entry, OverHttp(entry.url, Credentials(entry, home, session, limits), session, limits), limits)


class ToolServers:
    def __init__(
        self, home: Path, session: aiohttp.ClientSession, registry: Registry, tokens: UpstreamTokens, fetches: Fetches
    ) -> None:
        self._home, self._session, self._registry = home, session, registry
        self._tokens, self._fetches = tokens, fetches
        self._pool = ProgramPool(Sandbox(home, NamedFiles()), registry.limits)
        self.watches: dict[str, ToolWatch] = {}

    def register(self, servers: Iterable[ToolServer], named: NamedFiles) -> None:
        self._pool.protect(named)
        earlier, self.watches = self.watches, {}
        for server in servers:
            watch = earlier.get(server.name)
            if watch is None or watch.server != server:
                client = client_for(server, self._home, self._session, self._pool, self._registry.limits)
                watch = ToolWatch(server, client, partial(self._own_token, server.name), self._registry, self._fetches)
            self.watches[server.name] = watch
            watch.refresher.begin()
        for name, watch in earlier.items():
            if self.watches.get(name) is not watch:
                watch.is_retired = True
                self._fetches.keep(asyncio.create_task(watch.client.close()))

    async def refresh_due(self) -> None:
        for watch in self.watches.values():
            watch.refresh_if_older(self._registry.limits.card_refresh_seconds)

    async def for_listing(self, *, afresh: bool) -> list[ToolWatch]:
        """Unless `afresh`, it waits only for a server's first list."""
        watches = list(self.watches.values())
        for watch in watches:
            watch.refresh_if_older(
                self._registry.limits.tool_refresh_seconds * (1 if afresh else _CALLS_ASK_LESS_OFTEN)
            )
        # One that is known to be down is not waited for.
        waits = [
            asyncio.create_task(watch.refresher.settle())
            for watch in watches
            if watch.refresher.age == float("inf") or (afresh and not watch.problem)
        ]
        try:
            if waits:
                await asyncio.wait(waits, timeout=_PATIENCE_SECONDS)
        finally:
            for wait in waits:
                wait.cancel()
        return sorted(watches, key=lambda watch: watch.server.name)

    async def for_calling(self, server: ToolServer, tool: str) -> ToolWatch | None:
        watch = self.watches.get(server.name)
        if watch is None or watch.server != server:
            return None
        seconds = self._registry.limits.tool_refresh_seconds * (_CALLS_ASK_LESS_OFTEN if tool in watch.available else 1)
        if tool not in watch.available or watch.refresher.age >= seconds:
            watch.refresher.begin_if_older(seconds)
            await watch.refresher.settle()
        return watch

    async def refreshed(self, name: str) -> ToolWatch:
        watch = self.named(name)
        watch.refresher.begin()
        await watch.refresher.settle()
        return watch

    def named(self, name: str) -> ToolWatch:
        if name not in self.watches:
            raise Refusal(
                Reason.NOT_FOUND, f"There is no tool server {quoted(name)}.{did_you_mean(name, self.watches)}"
            )
        return self.watches[name]

    async def problems(self) -> list[dict[str, Any]]:
        problems = []
        for watch in list(self.watches.values()):
            await watch.refresher.settle()
            withheld = watch.withheld
            if problem := watch.problem or (withheld and f"tools withheld: {withheld}; see `a2a-gateway tool list`"):
                problems.append({"kind": "tool server", "name": watch.server.name, "problem": problem})
        return problems

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), *(watch.client.close() for watch in self.watches.values()))

    def _own_token(self, name: str) -> str:
        return self._tokens.mint_for_tools(None, name, "", time.time())
