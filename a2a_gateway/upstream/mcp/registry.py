"""The tool servers of the revision in force."""

import asyncio
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.upstream.a2a.card_watcher import Registry
from a2a_gateway.upstream.credentials import UpstreamCredentials
from a2a_gateway.upstream.mcp.client import McpClient
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.http_transport import McpHttpTransport
from a2a_gateway.upstream.mcp.process_pool import PooledMcpClient, StdioProcessPool
from a2a_gateway.upstream.mcp.sandbox.protected import CredentialFiles
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher
from a2a_gateway.upstream.refresh import BackgroundTasks

_PATIENCE_SECONDS = 3  # One slow server must not hold up the list of all the others' tools.
_CALLS_ASK_LESS_OFTEN = 30


def client_for(
    server: RegisteredToolServer, home: Path, session: aiohttp.ClientSession, pool: StdioProcessPool, limits: Limits
) -> McpClient | PooledMcpClient:
    entry = server.entry
    if entry.url is None:
        return PooledMcpClient(server, pool)
    return McpClient(
        entry, McpHttpTransport(entry.url, UpstreamCredentials(entry, home, session, limits), session, limits), limits
    )


class ToolServerRegistry:
    def __init__(
        self,
        home: Path,
        session: aiohttp.ClientSession,
        registry: Registry,
        tokens: UpstreamTokenMinter,
        fetches: BackgroundTasks,
    ) -> None:
        self._home, self._session, self._registry = home, session, registry
        self._tokens, self._fetches = tokens, fetches
        self._pool = StdioProcessPool(ProcessSandbox(home, CredentialFiles()), registry.limits)
        self.watchers: dict[str, ToolListWatcher] = {}

    def register(self, servers: Iterable[RegisteredToolServer], named: CredentialFiles) -> None:
        self._pool.protect(named)
        earlier, self.watchers = self.watchers, {}
        for server in servers:
            watcher = earlier.get(server.name)
            if watcher is None or watcher.server != server:
                client = client_for(server, self._home, self._session, self._pool, self._registry.limits)
                watcher = ToolListWatcher(
                    server, client, partial(self._own_token, server.name), self._registry, self._fetches
                )
            self.watchers[server.name] = watcher
            watcher.refresher.begin()
        for name, watcher in earlier.items():
            if self.watchers.get(name) is not watcher:
                watcher.is_retired = True
                self._fetches.keep(asyncio.create_task(watcher.client.close()))

    async def refresh_due(self) -> None:
        for watcher in self.watchers.values():
            watcher.refresh_if_older(self._registry.limits.card_refresh_seconds)

    async def for_listing(self, *, afresh: bool) -> list[ToolListWatcher]:
        """Unless `afresh`, it waits only for a server's first list."""
        watchers = list(self.watchers.values())
        for watcher in watchers:
            watcher.refresh_if_older(
                self._registry.limits.tool_refresh_seconds * (1 if afresh else _CALLS_ASK_LESS_OFTEN)
            )
        # One that is known to be down is not waited for.
        waits = [
            asyncio.create_task(watcher.refresher.settle())
            for watcher in watchers
            if watcher.refresher.age == float("inf") or (afresh and not watcher.problem)
        ]
        try:
            if waits:
                await asyncio.wait(waits, timeout=_PATIENCE_SECONDS)
        finally:
            for wait in waits:
                wait.cancel()
        return sorted(watchers, key=lambda watcher: watcher.server.name)

    async def for_calling(self, server: RegisteredToolServer, tool: str) -> ToolListWatcher | None:
        watcher = self.watchers.get(server.name)
        if watcher is None or watcher.server != server:
            return None
        seconds = self._registry.limits.tool_refresh_seconds * (
            _CALLS_ASK_LESS_OFTEN if tool in watcher.available else 1
        )
        if tool not in watcher.available or watcher.refresher.age >= seconds:
            watcher.refresher.begin_if_older(seconds)
            await watcher.refresher.settle()
        return watcher

    async def refreshed(self, name: str) -> ToolListWatcher:
        watcher = self.named(name)
        watcher.refresher.begin()
        await watcher.refresher.settle()
        return watcher

    def named(self, name: str) -> ToolListWatcher:
        if name not in self.watchers:
            raise Refusal(
                Reason.NOT_FOUND, f"There is no tool server {quoted(name)}.{did_you_mean(name, self.watchers)}"
            )
        return self.watchers[name]

    async def problems(self) -> list[dict[str, Any]]:
        problems = []
        for watcher in list(self.watchers.values()):
            await watcher.refresher.settle()
            withheld = watcher.withheld
            if problem := watcher.problem or (withheld and f"tools withheld: {withheld}; see `a2a-gateway tool list`"):
                problems.append({"kind": "tool server", "name": watcher.server.name, "problem": problem})
        return problems

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), *(watcher.client.close() for watcher in self.watchers.values()))

    def _own_token(self, name: str) -> str:
        return self._tokens.mint_for_tools(None, name, "", time.time())
