"""The resource cache remembers what each server has listed for each caller, and which resources it has linked to."""

import asyncio
from collections.abc import Iterable
from functools import partial

import msgspec
from cachetools import LRUCache

from a2a_gateway._lib.cache import cache_key
from a2a_gateway.config.limits import MIB, Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.upstream.mcp.client import ToolCaller
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.resource_list import ResourceList, fetch_resource_list
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher
from a2a_gateway.upstream.refresh import BackgroundRefresher, BackgroundTasks

_CACHE_BYTES = 128 * MIB
_LINKED_CALLERS, _LINKS_EACH = 512, 1024


class CachedResourceList:
    """The last list that a server gave a caller. It is kept while the server is down."""

    def __init__(self, watcher: ToolListWatcher, caller: ToolCaller, cache: "ResourceCache") -> None:
        self.watcher, self.caller = watcher, caller
        self.listed: ResourceList | None = None
        self.failure: Refusal | None = None
        """Why the latest fetch failed, if it did."""
        self.refresher = BackgroundRefresher(partial(cache.fetch, self), cache.tasks)


class ResourceCache:
    """The resource cache has the lists and links of recent callers. A list that it has dropped is fetched again."""

    def __init__(self, limits: Limits, tasks: BackgroundTasks) -> None:
        self._limits, self.tasks = limits, tasks
        self._lists: LRUCache[tuple[str, str], CachedResourceList] = LRUCache(
            _CACHE_BYTES, lambda each: min((each.listed or ResourceList()).size, _CACHE_BYTES // 2)
        )
        self._changes: LRUCache[str, int] = LRUCache(_LINKED_CALLERS * 8)
        self._links: LRUCache[str, LRUCache[bytes, None]] = LRUCache(_LINKED_CALLERS)

    def find(self, caller_uid: str, watcher: ToolListWatcher) -> CachedResourceList | None:
        cached = self._lists.get((caller_uid, watcher.server.name))
        return cached if cached and cached.watcher is watcher else None

    def list_for(self, caller: ToolCaller, watcher: ToolListWatcher) -> CachedResourceList:
        """Return the caller's list, which may not have been fetched. Its next fetch uses this caller's token."""
        if (cached := self.find(caller.uid, watcher)) is None:
            self._lists[caller.uid, watcher.server.name] = cached = CachedResourceList(watcher, caller, self)
        cached.caller = caller
        return cached

    async def fetch(self, cached: CachedResourceList) -> None:
        earlier = cached.listed
        try:
            async with asyncio.timeout(3 * self._limits.connect_seconds):
                cached.listed, cached.failure = await fetch_resource_list(cached.watcher, cached.caller), None
        except TimeoutError:
            cached.failure = unreachable("listing its resources timed out")
        except Refusal as refusal:
            cached.failure = refusal
        if cached.listed != earlier:
            self._changes[cached.caller.uid] = self.changes_for(cached.caller.uid) + 1
        if self.find(cached.caller.uid, cached.watcher) is cached:  # This makes the cache measure it again.
            self._lists[cached.caller.uid, cached.watcher.server.name] = cached

    def changes_for(self, caller_uid: str) -> int:
        """Return a number that changes whenever one of the caller's lists does."""
        return self._changes.get(caller_uid, 0)

    def note_links(self, caller_uid: str, server_uid: str, uris: Iterable[str]) -> None:
        """Remember that the server has named these resources to the caller, who may read them next."""
        for uri in uris:
            self._links.setdefault(caller_uid, LRUCache(_LINKS_EACH))[_link_key(server_uid, uri)] = None

    def was_linked(self, caller_uid: str, server_uid: str, uri: str) -> bool:
        return _link_key(server_uid, uri) in self._links.get(caller_uid, ())


def _link_key(server_uid: str, uri: str) -> bytes:
    return cache_key(msgspec.msgpack.encode((server_uid, uri)))
