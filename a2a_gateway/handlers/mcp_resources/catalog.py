"""The resources that a caller may use, and the one server that each of their URIs leads to."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.analysis.request_space import RequestSpace
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.server_call import ServerCallParts
from a2a_gateway.policy.resource_uris import uri_problem
from a2a_gateway.policy.vocabulary import READ_RESOURCE, AccessRequest, CedarAction
from a2a_gateway.protocol.mcp_resources import qualified, split_qualified
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.registry import ToolServerRegistry
from a2a_gateway.upstream.mcp.resource_cache import CachedResourceList
from a2a_gateway.upstream.mcp.resource_list import ListMember, ResourceItem, ResourceList, has_fixed_scheme
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher

_WAIT_SECONDS = 3  # One slow server must not delay the resources of all the others.
_KEPT_SECONDS = 30  # A read, or a later page, accepts a list of this age.
_DECISIONS_PER_TURN = 16


@dataclass(frozen=True)
class LocatedResource:
    """A resource's server and that server's own URI, with what the caller put before that URI."""

    server: str
    uri: str
    prefix: str = ""

    def request(self, action: CedarAction, revision: Revision) -> AccessRequest:
        return AccessRequest(action, revision.served_entity("Resource", self.server, self.uri))


class ResourceCatalog:
    """The resource catalog lists each server's resources as the caller, and filters them by policy."""

    def __init__(self, parts: ServerCallParts, registry: ToolServerRegistry) -> None:
        self.parts, self.registry = parts, registry
        self._space: tuple[Revision, RequestSpace, dict[tuple[str, str], list[str]]] | None = None

    def watchers(self, request: McpRequest) -> list[ToolListWatcher]:
        """Return the watchers of the endpoint's servers, locked or not, in the order of their names."""
        return [
            watcher
            for name, watcher in sorted(self.registry.watchers.items())
            if request.endpoint.includes_server(name) and request.revision.tool_servers.get(name) == watcher.server
        ]

    def is_unlocked(self, watcher: ToolListWatcher) -> bool:
        try:
            self.parts.lookup.require_unlocked(watcher.server)
        except Refusal:
            return False
        return True

    async def may_use_any(self, request: McpRequest, server: str, action: CedarAction) -> bool:
        """Return whether policy permits the action on anything at the server, without asking the server."""
        revision, kind = request.revision, action.resource_type
        if self._space is None or self._space[0] is not revision:
            self._space = revision, RequestSpace(revision), {}
        _, space, samples = self._space
        if (kind, server) not in samples:
            samples[kind, server] = [each.id.partition(".")[2] for each in space.served(kind, server)]
        for number, name in enumerate(samples[kind, server], 1):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            wanted = AccessRequest(action, revision.served_entity(kind, server, name))
            if revision.permits_if_approved(request.principal, wanted):
                return True
        return False

    def may_read(self, request: McpRequest, server: str, uri: str) -> bool:
        wanted = LocatedResource(server, uri).request(READ_RESOURCE, request.revision)
        return request.revision.permits_if_approved(request.principal, wanted)

    async def serving(self, request: McpRequest) -> list[ToolListWatcher]:
        """Return the watchers of the endpoint's servers at which the caller may read some resource."""
        served = (each for each in self.watchers(request) if each.server.entry.resources)
        return [each for each in served if await self.may_use_any(request, each.server.name, READ_RESOURCE)]

    def caller_at(self, request: McpRequest, server: RegisteredToolServer) -> ToolCaller:
        return ToolCaller(request.principal.uid, self.parts.login(request.principal, server, request.decision_id))

    async def lists(self, request: McpRequest, *, afresh: bool) -> list[CachedResourceList]:
        """Return the caller's list at each server. With several servers, a slow one's may be old or empty."""
        lists, waits = [], {}
        for watcher in await self.serving(request):
            lists.append(cached := self.parts.resources.list_for(self.caller_at(request, watcher.server), watcher))
            if self.is_unlocked(watcher) and may_have_resources(watcher):
                if afresh or cached.lacks_account:
                    cached.refresher.begin()
                else:
                    cached.refresher.begin_if_older(_KEPT_SECONDS)
                # A server that is known to be down is not waited for, unless it is the only one.
                if request.endpoint.server or not cached.failure or cached.lacks_account:
                    waits[asyncio.create_task(cached.refresher.settle())] = cached
        try:
            if waits:
                _, late = await asyncio.wait(waits, timeout=None if request.endpoint.server else _WAIT_SECONDS)
                for wait in late:  # Until its list comes, it counts as down.
                    waits[wait].failure = unreachable("it is slow to list its resources")
        finally:
            for wait in waits:
                wait.cancel()
        for cached in lists:
            self.parts.resources.assume_empty(cached)
        return lists

    async def visible(
        self, request: McpRequest, cached: CachedResourceList, member: ListMember, after: str | None = None
    ) -> AsyncIterator[tuple[str, ResourceItem]]:
        """Yield the items that the caller may read, in the server's order, from the one that follows `after`."""
        server, items = cached.watcher.server.name, (cached.listed or ResourceList()).items[member]
        uris, revision, decided = list(items), request.revision, dict[object, bool]()
        for number, uri in enumerate(uris[0 if after is None else uris.index(after) + 1 :]):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            key = revision.policy.tool_equivalence.of(revision.served_entity("Resource", server, uri))
            if key not in decided:
                decided[key] = self.may_read(request, server, uri)
            if decided[key]:
                yield uri, items[uri]

    def listed_uri(
        self, request: McpRequest, lists: Sequence[CachedResourceList], server: str, member: ListMember, uri: str
    ) -> str:
        """Return the URI or template as the endpoint lists it: qualified, unless it leads to this server alone."""
        if request.endpoint.server:
            return uri
        others = [each for each in lists if each.watcher.server.name != server]
        if member == "resources":
            is_own = not self._claimants(request, others, uri)
        else:
            overlaps = (each.is_unknown or (each.listed and each.listed.overlaps(uri)) for each in others)
            is_own = has_fixed_scheme(uri) and not any(overlaps)
        return uri if is_own else qualified(server, uri)

    async def locate(
        self, request: McpRequest, uri: str, *, is_template: bool = False, may_fetch_again: bool = True
    ) -> LocatedResource:
        """Return the one server that the URI leads to. No server is told the URI. Raises Refusal."""
        if found := located_by_name(request, uri):
            return found
        if request.endpoint.kind != "all":
            hint = " This path serves only tools. Resources are at /mcp and /mcp/SERVER."
            raise resource_not_found(uri, "its endpoint serves only tools", hint)
        for afresh in (False, True) if may_fetch_again else (False,):
            lists = await self.lists(request, afresh=afresh)
            if servers := self._claimants(request, lists, uri, is_template=is_template):
                break
        if len(servers) == 1:
            self._require_no_unknown_claim(request, lists, servers[0], uri)
            return LocatedResource(servers[0], uri)
        if servers:
            choices = " or ".join(f'"{qualified(each, "")}"' for each in servers)
            message = f"Several servers have this resource. Put {choices} before its URI."
            raise Refusal(Reason.INVALID_PARAMS, message, cause=f"it is at {', '.join(servers)}")
        # Neither refusal depends on whether a resource that the caller may not read exists.
        if not any(self.may_read(request, each.watcher.server.name, uri) for each in lists):
            message = "Policy does not permit ReadResource on this URI at any server."
            raise Refusal(Reason.POLICY_DENIED, message, cause="no rule permits it")
        hint = f' If no list or link has it, put "{qualified("SERVER", "")}" before its URI.'
        raise resource_not_found(uri, "no server has listed it or linked to it", hint)

    def watcher_for(self, revision: Revision, server: str, uri: str) -> ToolListWatcher:
        """Return the watcher of a server that serves resources now. Raises Refusal."""
        registered, watcher = revision.tool_servers.get(server), self.registry.watchers.get(server)
        if registered is None or not registered.entry.resources:
            raise resource_not_found(
                uri, "its server's entry lacks resources = true" if registered else "no such server"
            )
        self.parts.lookup.require_unlocked(registered)
        if watcher is None or watcher.server != registered:
            raise unreachable("its entry has just changed")
        return watcher

    def _require_no_unknown_claim(
        self, request: McpRequest, lists: Sequence[CachedResourceList], server: str, uri: str
    ) -> None:
        """Refuse to tell a server a URI that only fits its template, and may be that of a server which is down."""
        by_name = {each.watcher.server.name: each for each in lists}
        own = by_name.pop(server)
        if (own.listed and uri in own.listed.items["resources"]) or self._was_linked(request, own, uri):
            return
        if unknown := [name for name, each in by_name.items() if each.is_unknown and self.may_read(request, name, uri)]:
            message = (
                "A server that has not listed its resources may have this one. "
                f'To ask the server {server}, put "{qualified(server, "")}" before its URI.'
            )
            cause = f"it may be at {', '.join(unknown)}"
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, message, cause=cause, retry_after=5)

    def _was_linked(self, request: McpRequest, cached: CachedResourceList, uri: str) -> bool:
        return self.parts.resources.was_linked(request.principal.uid, cached.watcher.server.entry.uid, uri)

    def _claimants(
        self, request: McpRequest, lists: Sequence[CachedResourceList], uri: str, *, is_template: bool = False
    ) -> list[str]:
        """Return the servers that have offered the URI to this caller, and at which the caller may read it."""

        def claims(cached: CachedResourceList) -> bool:
            listed = cached.listed or ResourceList()
            if is_template:
                return uri in listed.items["resourceTemplates"]
            return listed.has(uri) or self._was_linked(request, cached, uri)

        servers = (each.watcher.server.name for each in lists if claims(each))
        return [server for server in servers if self.may_read(request, server, uri)]


def may_have_resources(watcher: ToolListWatcher) -> bool:
    """Return False if the server has said that it has no resources, so that no process is started to list them."""
    return "resources" in watcher.client.description.capabilities or bool(watcher.problem)


def located_by_name(request: McpRequest, uri: str) -> LocatedResource | None:
    """Return the resource if the endpoint or the URI itself says which server has it. Raises Refusal."""
    found = None
    if server := request.endpoint.server:
        found = LocatedResource(server, uri)
    elif (named := split_qualified(uri)) and request.endpoint.includes_server(named[0]):
        found = LocatedResource(*named, qualified(named[0], ""))
    if problem := uri_problem(found.uri if found else uri):
        raise Refusal(Reason.INVALID_PARAMS, f"The URI is refused, because {problem}.", cause=f"its URI: {problem}")
    return found


def resource_not_found(uri: str, cause: str, hint: str = "") -> Refusal:
    return Refusal(Reason.RESOURCE_NOT_FOUND, f"There is no such resource.{hint}", cause=cause, metadata={"uri": uri})
