"""The tools, skills and agents that one caller may use. Nothing else is listed, found or described."""

import re
import time
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.errors import Refusal
from a2a_gateway.guard.origin import GATEWAY_ORIGIN, META_KEY
from a2a_gateway.handlers.a2a.handler import AgentHandler
from a2a_gateway.handlers.mcp.tool_call import ToolHandler
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import MCP_PATH
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, CALL_TOOL, STORE, AccessRequest, store_entity
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.operations import SEND, STREAM
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.skill import CatalogEntry, CatalogKind
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, ToolDefinition

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_COMMON = frozenset({"a", "an", "and", "for", "in", "of", "the", "to", "with"})
_INDEXED_CHARACTERS = 2000
_DECISIONS_PER_TURN, _SCORES_PER_TURN = 16, 256
_SKILLS_SECONDS, _MOST_ASKERS = 60, 1024
_NAME_IN_A_RULE = re.compile(r'(?:(?:Collection|Lease|Memory|WorkItem)::"[^"/]*/|\.name\s*(?:==|like)\s*")([^"\\]*)"')


async def permitted_skills(revision: Revision, principal: Principal) -> set[str]:
    """Those permitted on a name that no rule has, or on one that its rules have. It informs, and grants nothing."""
    # A rule on the time is why this is not kept for as long as the revision.
    asker = principal.uid, principal.identity, principal.request_context, time.monotonic() // _SKILLS_SECONDS
    if (known := revision.skills_cache.get(asker)) is None:
        known = await _decide_skills(revision, principal)
        if len(revision.skills_cache) >= _MOST_ASKERS:
            revision.skills_cache.clear()
        revision.skills_cache[asker] = known
    return known


async def _decide_skills(revision: Revision, principal: Principal) -> set[str]:
    await let_others_run()
    parties = [principal.entity, *(actor.entity for actor in principal.actors)]
    rules = (
        each.rule for each in revision.policy.outlines.values() if any(each.covers("principal", p) for p in parties)
    )
    names = {"", *(name.replace("*", "") for rule in rules for name in _NAME_IN_A_RULE.findall(rule.text))}
    permitted: set[str] = set()
    for name in names:
        await let_others_run()
        for skill in (SKILLS[each] for each in SKILLS.keys() - permitted):
            kind = skill.action.resource_type
            resource = STORE if kind == STORE.type else store_entity(kind, principal.project, name)
            if revision.permits_if_approved(principal, AccessRequest(skill.action, resource)):
                permitted.add(skill.name)
    return permitted


@dataclass(frozen=True)
class CallerCatalog:
    agents: AgentHandler
    tools: ToolHandler
    revision: Revision
    principal: Principal
    _callable: dict[Hashable, bool] = field(default_factory=dict, init=False)

    async def tools_after(self, name: str) -> AsyncIterator[mcp.Json]:
        """As MCP lists them, in the order of their names."""
        skills = await permitted_skills(self.revision, self.principal)
        listed: dict[str, tuple[mcp.Json, tuple[RegisteredToolServer, ToolDefinition] | None]] = {
            skill: (SKILLS[skill].as_tool | {"_meta": {META_KEY: GATEWAY_ORIGIN.as_json()}}, None) for skill in skills
        }
        listed |= {tool.shown["name"]: (tool.shown, (server, tool)) for server, tool in await self._tools(afresh=True)}
        for number, later in enumerate(sorted(each for each in listed if each > name)):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            shown, upstream = listed[later]
            if upstream is None or self._may_call(*upstream):
                yield shown

    async def search(self, query: str, kind: CatalogKind | None, most: int) -> list[CatalogEntry]:
        """Entries are ranked first and put to policy after, best first, so a large registry costs few decisions."""
        wanted, entries = _words_in(query) - _COMMON, await self._skills_and_agents()
        scored: list[tuple[int, str, CatalogEntry | tuple[RegisteredToolServer, ToolDefinition]]] = [
            (_score(wanted, each.name, each.description), each.name, each)
            for each in entries
            if kind in (None, each.kind)
        ]
        for number, (server, tool) in enumerate(await self._tools() if kind in (None, "tool") else ()):
            if not number % _SCORES_PER_TURN:
                await let_others_run()
            scored.append((_score(wanted, tool.shown["name"], _description(tool)), tool.shown["name"], (server, tool)))
        found: list[CatalogEntry] = []
        ranked = sorted((each for each in scored if each[0]), key=lambda each: (each[1] != query, -each[0], each[1]))
        for number, (_, _, candidate) in enumerate(ranked):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            if isinstance(candidate, CatalogEntry) or self._may_call(*candidate):
                found.append(candidate if isinstance(candidate, CatalogEntry) else self._tool_entry(*candidate))
            if len(found) == most:
                break
        return found

    async def named(self, name: str) -> CatalogEntry | None:
        for server, tool in await self._tools():
            if tool.shown["name"] == name and self._may_call(server, tool):
                return self._tool_entry(server, tool)
        return next((entry for entry in await self._skills_and_agents() if entry.name == name), None)

    async def _tools(self, *, afresh: bool = False) -> list[tuple[RegisteredToolServer, ToolDefinition]]:
        watchers = [each for each in await self.tools.servers.for_listing(afresh=afresh) if self._is_open(each.server)]
        return [(watcher.server, tool) for watcher in watchers for tool in watcher.available.values()]

    def _is_open(self, server: RegisteredToolServer) -> bool:
        if self.revision.tool_servers.get(server.name) != server:
            return False
        try:
            self.tools.require_unlocked(self.revision, server.name)
        except Refusal:
            return False
        return True

    def _may_call(self, server: RegisteredToolServer, tool: ToolDefinition) -> bool:
        entity = server.entity_of(tool.name)
        if (kind := self.revision.policy.tool_equivalence.of(entity)) not in self._callable:
            self._callable[kind] = self.revision.permits_if_approved(self.principal, AccessRequest(CALL_TOOL, entity))
        return self._callable[kind]

    async def _skills_and_agents(self) -> list[CatalogEntry]:
        skills = [SKILLS[name] for name in await permitted_skills(self.revision, self.principal)]
        entries = [
            CatalogEntry(each.name, "skill", each.description, GATEWAY_ORIGIN, partial(self._skill_call, each.name))
            for each in skills
        ]
        for agent in self.revision.agents.values():
            await let_others_run()
            if entry := self._agent_entry(agent):
                entries.append(entry)
        return entries

    def _agent_entry(self, agent: RegisteredAgent) -> CatalogEntry | None:
        route = self.agents.agent_registry.card_status(agent.name).route
        for operation in (SEND.name, STREAM.name) if self.agents.is_available(agent) else ():
            if route and self.revision.permits_if_approved(
                self.principal, AccessRequest(A2A_ACTIONS[operation], agent.entity)
            ):
                invocation = partial(self._agent_call, agent.name, operation, {"text": "..."})
                origin = agent.origin(route.card.kid, route.findings, None)
                return CatalogEntry(agent.name, "agent", _about(route), origin, invocation)
        return None

    def _tool_entry(self, server: RegisteredToolServer, tool: ToolDefinition) -> CatalogEntry:
        origin = server.origin(tool.name, tool.findings, None)
        return CatalogEntry(
            tool.shown["name"], "tool", _description(tool), origin, partial(self._tool_call, tool.shown)
        )

    def _tool_call(self, shown: mcp.Json) -> dict[str, Any]:
        schemas = {name: shown[name] for name in ("inputSchema", "outputSchema") if name in shown}
        url = self.agents.publisher.public_url + MCP_PATH
        return {"mcp": {"url": url, "method": "tools/call", "name": shown["name"]} | schemas}

    def _skill_call(self, name: str) -> dict[str, Any]:
        part = {"data": {"skill": name, "input": SKILLS[name].example}}
        return self._tool_call(SKILLS[name].as_tool) | self._agent_call(STORE_AGENT, SEND.name, part)

    def _agent_call(self, name: str, operation: str, part: dict[str, Any]) -> dict[str, Any]:
        url = agent_url(self.agents.publisher.public_url, name)
        message = {"messageId": "...", "role": "ROLE_USER", "parts": [part]}
        request = {"jsonrpc": "2.0", "id": 1, "method": operation, "params": {"message": message}}
        return {
            "a2a": {
                "url": url,
                "cardUrl": f"{url}.well-known/agent-card.json",
                "headers": {"A2A-Version": "1.0"},
                "body": request,
            }
        }


def _description(tool: ToolDefinition) -> str:
    return str(tool.shown.get("description") or tool.shown.get("title") or "")


def _about(route: AgentRoute) -> str:
    skills = (
        f"{each.get('name', '')}: {each.get('description', '')} {' '.join(each.get('tags', []))}"
        for each in route.shown.get("skills", [])
    )
    return "\n".join([route.shown.get("description", ""), *skills])


def _score(wanted: frozenset[str], name: str, description: str) -> int:
    return 3 * len(wanted & _words(name)) + len(wanted & _words(description[:_INDEXED_CHARACTERS]))


@lru_cache(maxsize=32_768)
def _words(text: str) -> frozenset[str]:
    """For the registry's own texts. Callers could fill it with queries."""
    return _words_in(text)


def _words_in(text: str) -> frozenset[str]:
    """Split also at capitals, and without a plural's ending."""
    return frozenset(word.lower().removesuffix("s") or "s" for word in _WORD.findall(text))
