"""The tool server registry has the tool servers of the active revision, and decides when their lists are fetched."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.change_notices import UpstreamChangeRow
from a2a_gateway.upstream.credentials import UpstreamCredentials
from a2a_gateway.upstream.health import await_checks
from a2a_gateway.upstream.mcp.client import McpClient
from a2a_gateway.upstream.mcp.definitions import PinnedDefinition, RegisteredToolServer
from a2a_gateway.upstream.mcp.http_endpoint import McpHttpEndpoint
from a2a_gateway.upstream.mcp.http_transport import McpHttpTransport
from a2a_gateway.upstream.mcp.process_pool import PooledMcpClient, StdioProcessPool
from a2a_gateway.upstream.mcp.sandbox.protected_files import ProtectedSecretFiles
from a2a_gateway.upstream.mcp.sse_transport import McpSseTransport
from a2a_gateway.upstream.mcp.tool_watcher import ApprovedToolRow, ToolListWatcher
from a2a_gateway.upstream.refresh import BackgroundTasks

_LIST_WAIT_SECONDS = 3  # One slow server must not delay the listing of all the other servers' tools.
_CALL_AGE_FACTOR = 30
"""A call or a search accepts a list that is this many times older than `tool_refresh_seconds`."""
_NewWatcher = Callable[[RegisteredToolServer], ToolListWatcher]


def client_for(
    server: RegisteredToolServer, home: Path, session: HttpClient, pool: StdioProcessPool, limits: Limits
) -> McpClient | PooledMcpClient:
    entry = server.entry
    if entry.url is None:
        return PooledMcpClient(server, pool)
    endpoint = McpHttpEndpoint(entry, UpstreamCredentials(entry, home, session, limits), session, limits)
    return McpClient(
        entry, (McpSseTransport if entry.transport == "sse" else McpHttpTransport)(endpoint, limits), limits
    )


class ToolServerRegistry:
    """The tool server registry has a tool list watcher for each tool server in the active revision."""

    def __init__(
        self, new_watcher: _NewWatcher, pool: StdioProcessPool, limits: Limits, tasks: BackgroundTasks
    ) -> None:
        self._new_watcher, self._pool, self._limits, self._tasks = new_watcher, pool, limits, tasks
        self.watchers: dict[str, ToolListWatcher] = {}
        self.listeners: list[Callable[[str], None]] = []
        """Each takes a server's name whenever that server's available definitions have changed."""

    def register(self, servers: Iterable[RegisteredToolServer], named: ProtectedSecretFiles) -> None:
        self._pool.protect(named)
        earlier, self.watchers = self.watchers, {}
        for server in servers:
            watcher = earlier.get(server.name)
            if watcher is None or watcher.server != server:
                watcher = self._new_watcher(server)
                watcher.on_change = self._tell_listeners
            watcher.follow(server)
            self.watchers[server.name] = watcher
            watcher.refresher.begin()
        for name, watcher in earlier.items():
            if self.watchers.get(name) is not watcher:
                watcher.retire()
                self._tasks.start(watcher.client.close())
                if name not in self.watchers:
                    self._tell_listeners(name)

    def note_approval(self, row: ApprovedToolRow) -> None:
        for watcher in self.watchers.values():
            if watcher.server.entry.uid == row.server_uid:
                watcher.note_approval(row)

    def note_change(self, row: UpstreamChangeRow) -> None:
        for watcher in self.watchers.values():
            watcher.notices.note(row)

    def _tell_listeners(self, server: str) -> None:
        for listener in self.listeners:
            listener(server)

    async def refresh_due(self) -> None:
        for watcher in self.watchers.values():
            watcher.refresh_if_older(self._limits.card_refresh_seconds)

    async def for_listing(self, names: Iterable[str], *, afresh: bool) -> list[ToolListWatcher]:
        """Return these watchers, after a short wait for stale lists. Unless `afresh`, wait only for first lists."""
        watchers = [self.watchers[name] for name in names if name in self.watchers]
        for watcher in watchers:
            watcher.refresh_if_older(self._limits.tool_refresh_seconds * (1 if afresh else _CALL_AGE_FACTOR))
        # A server that is known to be down is not waited for.
        waits = [
            asyncio.create_task(watcher.refresher.settle())
            for watcher in watchers
            if watcher.refresher.age == float("inf") or watcher.refresher.is_behind or (afresh and not watcher.problem)
        ]
        try:
            if waits:
                await asyncio.wait(waits, timeout=_LIST_WAIT_SECONDS)
        finally:
            for wait in waits:
                wait.cancel()
        return sorted(watchers, key=lambda watcher: watcher.server.name)

    async def for_calling(
        self, server: RegisteredToolServer, name: str
    ) -> tuple[ToolListWatcher, PinnedDefinition | None] | None:
        """Return the server's watcher and the definition from a recent enough list, or None if its entry changed."""
        watcher = self.watchers.get(server.name)
        if watcher is None or (watcher.server is not server and watcher.server != server):
            return None
        definition = watcher.definition(name)
        seconds = self._limits.tool_refresh_seconds * (_CALL_AGE_FACTOR if definition else 1)
        if not definition or watcher.refresher.age >= seconds or watcher.refresher.is_behind:
            watcher.refresher.begin_if_older(seconds)
            await watcher.refresher.settle()
            definition = watcher.definition(name)
        return watcher, definition

    async def refreshed(self, name: str) -> ToolListWatcher:
        watcher = self.named(name)
        watcher.refresher.begin()
        await watcher.refresher.settle()
        return watcher

    async def check(self, watchers: Iterable[ToolListWatcher]) -> None:
        await await_checks([watcher.begin_check() for watcher in watchers], self._limits.health_check_seconds)

    def named(self, name: str) -> ToolListWatcher:
        if name not in self.watchers:
            message = f"There is no tool server {quoted(name)}.{did_you_mean(name, self.watchers)}"
            raise Refusal(Reason.NOT_FOUND, message)
        return self.watchers[name]

    async def settle(self) -> None:
        await asyncio.gather(*(watcher.refresher.settle() for watcher in self.watchers.values()))

    def problems(self) -> list[dict[str, Any]]:
        problems = []
        for watcher in self.watchers.values():
            withheld = watcher.withheld and f"definitions withheld: {watcher.withheld}; see `a2a-gateway tool list`"
            if problem := watcher.problem or withheld:
                problems.append({"kind": "tool server", "name": watcher.server.name, "problem": problem})
        return problems

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), *(watcher.client.close() for watcher in self.watchers.values()))
