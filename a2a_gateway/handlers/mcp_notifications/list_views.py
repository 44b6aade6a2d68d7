"""Digests of the lists that a caller may see. A notification is due only when one of them changes."""

import hashlib
from collections.abc import AsyncIterator

import msgspec

from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp_notifications.sessions import ListDigests
from a2a_gateway.handlers.mcp_prompts.lookup import PromptLookup
from a2a_gateway.handlers.mcp_resources.catalog import ResourceCatalog, may_have_resources
from a2a_gateway.handlers.store.caller_catalog import CatalogFactory
from a2a_gateway.protocol import mcp
from a2a_gateway.upstream.mcp.resource_cache import CachedResourceList
from a2a_gateway.upstream.mcp.resource_list import URI_KEYS


class ListViews:
    """The list views compute each list as the caller's own request for it would."""

    def __init__(self, new_catalog: CatalogFactory, catalog: ResourceCatalog) -> None:
        self._new_catalog, self._catalog = new_catalog, catalog

    async def digests(self, kind: str, request: McpRequest) -> ListDigests:
        if kind == "tools":
            if request.endpoint.kind == "search":  # It lists the same few tools whatever they can find.
                return {}
            catalog = self._new_catalog(request.revision, request.principal)
            return {"": await _digest(catalog.tools_after("", request.endpoint, afresh=False))}
        if kind == "prompts":
            return {"": await _digest(PromptLookup(self._catalog.parts.lookup, request).visible())}
        digests: ListDigests = {}
        for watcher in await self._catalog.serving(request):
            if self._catalog.is_unlocked(watcher) and may_have_resources(watcher):
                cached = self._catalog.parts.resources.find(request.principal.uid, watcher)
                is_known = cached is not None and cached.listed is not None
                digests[watcher.server.name] = (
                    await _digest(self._shown(request, cached)) if cached and is_known else None
                )
        return digests

    async def shows_everything(self, request: McpRequest, cached: CachedResourceList) -> bool:
        """Return whether the caller may see all that the server lists for it."""
        shown = [each async for each in self._shown(request, cached)]
        return cached.listed is not None and len(shown) == sum(map(len, cached.listed.items.values()))

    async def _shown(self, request: McpRequest, cached: CachedResourceList) -> AsyncIterator[mcp.Json]:
        for member in URI_KEYS:
            async for _, item in self._catalog.visible(request, cached, member):
                yield item.shown


def has_changed(before: ListDigests, after: ListDigests) -> bool:
    known = (name for name in before.keys() & after.keys() if before[name] and after[name])
    return before.keys() != after.keys() or any(before[name] != after[name] for name in known)


async def _digest(items: AsyncIterator[mcp.Json]) -> bytes:
    digest = hashlib.sha256()
    async for item in items:
        digest.update(msgspec.json.encode(item))
    return digest.digest()
