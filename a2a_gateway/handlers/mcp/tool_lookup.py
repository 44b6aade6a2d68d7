"""Finding the tool that a call names, and listing the tools that are in service."""

from contextlib import suppress
from dataclasses import dataclass

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, ToolDefinition
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.registry import ToolServerRegistry
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher

ServerTool = tuple[RegisteredToolServer, ToolDefinition]


@dataclass(frozen=True)
class ToolLookup:
    """The tool lookup finds approved tools on servers that are not locked."""

    _registry: ToolServerRegistry
    _deny_list: DenyList

    async def watcher_for(self, server: RegisteredToolServer, name: str) -> ToolListWatcher:
        """Return the server's watcher, which has the tool among its available ones. Raises Refusal."""
        self._require_unlocked(server)
        watcher = await self._registry.for_calling(server, name)
        if watcher is None or (watcher.problem and name not in watcher.available):
            raise unreachable((watcher.problem if watcher else None) or "its entry has just changed")
        if name not in watcher.available:
            raise tool_not_found("not offered, or not approved")
        return watcher

    def require_still_offered(self, called: RegisteredToolServer, name: str, revision: Revision) -> None:
        """Refuse a call in progress if its server was removed or locked, or its tool withdrawn or changed."""
        server, watcher = revision.tool_servers.get(called.name), self._registry.watchers.get(called.name)
        if server is None or watcher is None or server.entry.uid != called.entry.uid:
            raise tool_not_found("its server was removed")
        self._require_unlocked(server)
        if not watcher.problem and name not in watcher.available:
            raise tool_not_found("it was withdrawn or changed")

    async def in_service(self, revision: Revision, *, afresh: bool = False) -> list[ServerTool]:
        """Return the approved tools of the revision's unlocked servers."""
        tools: list[ServerTool] = []
        for watcher in await self._registry.for_listing(afresh=afresh):
            if revision.tool_servers.get(watcher.server.name) == watcher.server:
                with suppress(Refusal):
                    self._require_unlocked(watcher.server)
                    tools += ((watcher.server, tool) for tool in watcher.available.values())
        return tools

    async def await_first_lists(self) -> None:
        await self._registry.for_listing(afresh=False)

    def known_at(self, server: str) -> list[ToolDefinition]:
        """Return the server's approved tools as they were last listed, without asking it."""
        watcher = self._registry.watchers.get(server)
        return list(watcher.available.values()) if watcher else []

    def _require_unlocked(self, server: RegisteredToolServer) -> None:
        self._deny_list.require_unlocked((f"tools:{server.name}", f"tools:{server.entry.uid}"), "this tool server")


def tool_not_found(cause: str) -> Refusal:
    message = "There is no such tool, or it is withheld until an admin approves it."
    return Refusal(Reason.TOOL_NOT_FOUND, message, cause=cause)
