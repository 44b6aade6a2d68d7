"""Finding the tool or the prompt that a call names, and listing the tools that are in service."""

from contextlib import suppress
from dataclasses import dataclass

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.handlers.mcp.endpoint import McpEndpoint
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.upstream.mcp.definitions import PinnedDefinition, RegisteredToolServer, ToolDefinition, kind_of
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.registry import ToolServerRegistry
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher

ServerTool = tuple[RegisteredToolServer, ToolDefinition]


@dataclass(frozen=True)
class ToolLookup:
    """The tool lookup finds approved tools and prompts on servers that are not locked."""

    _registry: ToolServerRegistry
    _deny_list: DenyList

    async def find(self, server: RegisteredToolServer, name: str) -> tuple[ToolListWatcher, PinnedDefinition]:
        """Return the server's watcher, and its approved definition of the tool or the prompt. Raises Refusal."""
        self.require_unlocked(server)
        if (found := await self._registry.for_calling(server, name)) is None:
            raise unreachable("its entry has just changed")
        watcher, definition = found
        if definition is None:
            problem = watcher.problem_with(name)
            raise unreachable(problem) if problem else _not_found(name, "not offered, or not approved")
        return watcher, definition

    def require_still_offered(self, called: RegisteredToolServer, name: str, revision: Revision) -> None:
        """Refuse a call in progress if its server was removed or locked, or its definition withdrawn or changed."""
        server, watcher = revision.tool_servers.get(called.name), self._registry.watchers.get(called.name)
        if server is None or watcher is None or server.entry.uid != called.entry.uid:
            raise _not_found(name, "its server was removed")
        self.require_unlocked(server)
        if watcher.definition(name) is None and not watcher.problem_with(name):
            raise _not_found(name, "it was withdrawn or changed")

    async def watchers_in_service(
        self, revision: Revision, endpoint: McpEndpoint, *, afresh: bool = False
    ) -> list[ToolListWatcher]:
        """Return the watchers of the endpoint's unlocked servers."""
        watchers = []
        for watcher in await self._registry.for_listing(endpoint.servers(revision), afresh=afresh):
            if revision.tool_servers.get(watcher.server.name) == watcher.server:
                with suppress(Refusal):
                    self.require_unlocked(watcher.server)
                    watchers.append(watcher)
        return watchers

    async def in_service(self, revision: Revision, endpoint: McpEndpoint, *, afresh: bool = False) -> list[ServerTool]:
        """Return the approved tools of the endpoint's unlocked servers."""
        watchers = await self.watchers_in_service(revision, endpoint, afresh=afresh)
        return [(watcher.server, tool) for watcher in watchers for tool in watcher.available.values()]

    async def await_first_lists(self) -> None:
        await self._registry.for_listing(self._registry.watchers, afresh=False)

    def known_at(self, server: str) -> list[str]:
        """Return the names of the server's approved tools, without asking it. They stay known while it is down."""
        watcher = self._registry.watchers.get(server)
        return [name for name in watcher.approved if kind_of(name) == "tool"] if watcher else []

    def prompts_known_at(self, server: str) -> list[str]:
        """Return the names of the server's approved prompts as they were last listed, without asking it."""
        return list(watcher.prompts) if (watcher := self._registry.watchers.get(server)) else []

    def require_unlocked(self, server: RegisteredToolServer) -> None:
        self._deny_list.require_unlocked(server.lock_names, "this tool server")


def tool_not_found(cause: str) -> Refusal:
    message = "There is no such tool, or it is withheld until an admin approves it."
    return Refusal(Reason.TOOL_NOT_FOUND, message, cause=cause)


def prompt_not_found(cause: str) -> Refusal:
    message = "There is no such prompt, or it is withheld until an admin approves it."
    return Refusal(Reason.PROMPT_NOT_FOUND, message, cause=cause)


def _not_found(name: str, cause: str) -> Refusal:
    return prompt_not_found(cause) if kind_of(name) == "prompt" else tool_not_found(cause)
