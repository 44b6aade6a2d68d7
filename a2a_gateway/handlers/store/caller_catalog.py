"""The catalog behind MCP's tool list and the skills `tools.search` and `tools.describe`."""

import re
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import msgspec

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.config.fields import NAME_PATTERN, STORE_AGENT
from a2a_gateway.guard.origin_label import GATEWAY_ORIGIN
from a2a_gateway.handlers.a2a.agent_lookup import AgentLookup
from a2a_gateway.handlers.mcp.endpoint import McpEndpoint
from a2a_gateway.handlers.mcp.tool_lookup import ServerTool, ToolLookup
from a2a_gateway.handlers.mcp_agents.arguments import OPERATIONS_BY_ACTION
from a2a_gateway.handlers.mcp_agents.definition import agent_description, agent_tool
from a2a_gateway.handlers.store.skill_tools import listed_skill_tool, skill_tool
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import MCP_PATH
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, CALL_TOOL, AccessRequest
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_names import AGENT_PREFIX, agent_tool_name, has_digest, listed_name
from a2a_gateway.protocol.operations import SEND, STREAM, A2aOperation
from a2a_gateway.revision.permitted_skills import permitted_skills
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.skill import CatalogEntry, CatalogKind
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, ToolDefinition

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_STOP_WORDS = frozenset({"a", "an", "and", "for", "in", "of", "the", "to", "with"})
_INDEXED_CHARACTERS = 2000
_DECISIONS_PER_TURN, _SCORES_PER_TURN = 16, 256


class CallerCatalog(msgspec.Struct, frozen=True):
    """The tools, skills and agents that one caller may use. Nothing else is listed, found or described."""

    _agents: AgentLookup
    _tools: ToolLookup
    _public_url: str
    _revision: Revision
    _principal: Principal
    _callable: dict[Hashable, bool] = {}
    """Policy's decision for each class of tools that the rules treat alike."""

    async def tools_after(self, name: str, endpoint: McpEndpoint, *, afresh: bool = True) -> AsyncIterator[mcp.Json]:
        """Yield the definitions of the endpoint's tools whose listed names sort after `name`, in order."""
        skills = await permitted_skills(self._revision, self._principal)
        listed: dict[str, tuple[mcp.Json, ServerTool | None]] = {
            each: (listed_skill_tool(each), None) for each in skills
        }
        for agent in self._revision.agents.values():
            await let_others_run()
            if endpoint.includes_tool(agent_tool_name(agent.name)) and self._may_perform(SEND, agent):
                await self._agents.await_first_fetch(agent)  # An editor lists once, perhaps just after a start.
                if route := self._route_to(agent):
                    listed[agent_tool_name(agent.name)] = self._agent_tool(route), None
        for server, tool in await self._tools.in_service(self._revision, endpoint, afresh=afresh):
            listed[tool.shown["name"]] = tool.shown, (server, tool)
        names = {endpoint.listed_name(each): each for each in listed if endpoint.includes_tool(each)}
        for number, later in enumerate(sorted(each for each in names if each > name)):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            shown, upstream = listed[names[later]]
            if upstream is None or self._may_call(*upstream):
                yield shown | {"name": later}

    def policy_name(self, sent: str, endpoint: McpEndpoint) -> str:
        """Return the policy name for a name as it was sent. A digest is resolved only to a tool that may be called."""

        def callable_at(server: str) -> Iterator[str]:
            meant = (own for own in self._tools.known_at(server) if listed_name(f"{server}.{own}") == sent)
            return (own for own in meant if self._may_call(self._revision.tool_servers[server], ToolDefinition(own)))

        return endpoint.policy_name(sent, self._revision, callable_at)

    def agent_called(self, sent: str) -> str | None:
        """Return the agent whose tool has this name, or would have. Its own name does too, if the caller may ask it.

        The result depends on no agent that the caller may not use, or a refusal would show which exist.
        """
        own = sent.removeprefix(AGENT_PREFIX)
        if own != sent and NAME_PATTERN.fullmatch(own) and agent_tool_name(own) == sent:
            return own
        agents = self._revision.agents
        named = [each for each in agents if agent_tool_name(each) == sent] if has_digest(sent) else [sent]
        return next((each for each in named if each in agents and self._may_perform(SEND, agents[each])), None)

    async def search(self, query: str, kind: CatalogKind | None, most: int) -> list[CatalogEntry]:
        """Return the best matches. Policy is asked after ranking, so that a large registry costs few decisions."""
        wanted, entries = _words_in(query) - _STOP_WORDS, await self._skills_and_agents()
        scored: list[tuple[int, str, CatalogEntry | ServerTool]] = [
            (_score(wanted, each.name, each.description), each.name, each)
            for each in entries
            if kind in (None, each.kind)
        ]
        tools = await self._tools.in_service(self._revision, McpEndpoint()) if kind in (None, "tool") else []
        for number, (server, tool) in enumerate(tools):
            if not number % _SCORES_PER_TURN:
                await let_others_run()
            scored.append((_score(wanted, tool.shown["name"], _description(tool)), tool.shown["name"], (server, tool)))
        found: list[CatalogEntry] = []
        exact = self.policy_name(query, McpEndpoint())
        ranked = sorted((each for each in scored if each[0]), key=lambda each: (each[1] != exact, -each[0], each[1]))
        for number, (_, _, candidate) in enumerate(ranked):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            if isinstance(candidate, CatalogEntry) or self._may_call(*candidate):
                found.append(candidate if isinstance(candidate, CatalogEntry) else self._tool_entry(*candidate))
            if len(found) == most:
                break
        return found

    async def named(self, name: str) -> CatalogEntry | None:
        """Return the entry with this policy name or listed name."""
        tools = await self._tools.in_service(self._revision, McpEndpoint())
        dotted = self.policy_name(name, McpEndpoint())
        for server, tool in tools:
            if tool.shown["name"] == dotted and self._may_call(server, tool):
                return self._tool_entry(server, tool)
        entries = await self._skills_and_agents()
        listed = (entry for entry in entries if entry.tool == name)
        return next(chain(listed, (entry for entry in entries if entry.name in (dotted, name))), None)

    def _may_call(self, server: RegisteredToolServer, tool: ToolDefinition) -> bool:
        entity = server.entity_of(tool.name)
        if (key := self._revision.policy.tool_equivalence.of(entity)) not in self._callable:
            self._callable[key] = self._revision.permits_if_approved(self._principal, AccessRequest(CALL_TOOL, entity))
        return self._callable[key]

    async def _skills_and_agents(self) -> list[CatalogEntry]:
        entries = [self._skill_entry(name) for name in await permitted_skills(self._revision, self._principal)]
        for agent in self._revision.agents.values():
            await let_others_run()
            if entry := self._agent_entry(agent):
                entries.append(entry)
        return entries

    def _skill_entry(self, name: str) -> CatalogEntry:
        invocation = partial(self._skill_usage, name)
        return CatalogEntry(name, "skill", SKILLS[name].description, GATEWAY_ORIGIN, invocation, listed_name(name))

    def _agent_entry(self, agent: RegisteredAgent) -> CatalogEntry | None:
        route = self._route_to(agent)
        operation = route and next((each for each in (SEND, STREAM) if self._may_perform(each, agent)), None)
        if not (route and operation):
            return None
        tool = agent_tool_name(agent.name) if operation is SEND else None

        def invocation() -> dict[str, Any]:
            as_tool = self._tool_usage(self._agent_tool(route)) if tool else {}
            return as_tool | self._agent_usage(agent.name, operation.name, {"text": "..."})

        origin = agent.origin(route.card.kid, route.findings, None)
        return CatalogEntry(agent.name, "agent", agent_description(route), origin, invocation, tool)

    def _agent_tool(self, route: AgentRoute) -> mcp.Json:
        actions = [action for action, each in OPERATIONS_BY_ACTION.items() if self._may_perform(each, route.agent)]
        return agent_tool(route, actions)

    def _route_to(self, agent: RegisteredAgent) -> AgentRoute | None:
        return self._agents.known_route(agent.name) if self._agents.is_available(agent) else None

    def _may_perform(self, operation: A2aOperation, agent: RegisteredAgent) -> bool:
        request = AccessRequest(A2A_ACTIONS[operation.name], agent.entity)
        return self._revision.permits_if_approved(self._principal, request)

    def _tool_entry(self, server: RegisteredToolServer, tool: ToolDefinition) -> CatalogEntry:
        origin, invocation = server.origin(tool.name, tool.findings, None), partial(self._tool_usage, tool.shown)
        name = tool.shown["name"]
        return CatalogEntry(name, "tool", _description(tool), origin, invocation, listed_name(name))

    def _tool_usage(self, shown: mcp.Json) -> dict[str, Any]:
        """Return how to call a tool over MCP."""
        schemas = {name: shown[name] for name in ("inputSchema", "outputSchema") if name in shown}
        url = self._public_url + MCP_PATH
        return {"mcp": {"url": url, "method": "tools/call", "name": listed_name(shown["name"])} | schemas}

    def _skill_usage(self, name: str) -> dict[str, Any]:
        part = {"data": {"skill": name, "input": SKILLS[name].example}}
        return self._tool_usage(skill_tool(name)) | self._agent_usage(STORE_AGENT, SEND.name, part)

    def _agent_usage(self, name: str, operation: str, part: dict[str, Any]) -> dict[str, Any]:
        """Return an example A2A request for the agent."""
        url = agent_url(self._public_url, name)
        message = {"messageId": "...", "role": "ROLE_USER", "parts": [part]}
        request = {"jsonrpc": "2.0", "id": 1, "method": operation, "params": {"message": message}}
        card_url = f"{url}.well-known/agent-card.json"
        return {"a2a": {"url": url, "cardUrl": card_url, "headers": {"A2A-Version": "1.0"}, "body": request}}


CatalogFactory = Callable[[Revision, Principal], CallerCatalog]


def _description(tool: ToolDefinition) -> str:
    return str(tool.shown.get("description") or tool.shown.get("title") or "")


def _score(wanted: frozenset[str], name: str, description: str) -> int:
    return 3 * len(wanted & _cached_words(name)) + len(wanted & _cached_words(description[:_INDEXED_CHARACTERS]))


@lru_cache(maxsize=32_768)
def _cached_words(text: str) -> frozenset[str]:
    """Return the words of a name or a description. Queries bypass this cache, or callers could fill it."""
    return _words_in(text)


def _words_in(text: str) -> frozenset[str]:
    """Split a text into lower-case words, also at capitals, and drop plural endings."""
    return frozenset(word.lower().removesuffix("s") or "s" for word in _WORD.findall(text))
