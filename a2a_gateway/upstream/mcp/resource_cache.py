"""The resource cache remembers what each server has listed for each caller, and which resources it has linked to."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from a2a_gateway._lib.cache import cache_key
from a2a_gateway.config.limits import KIB, MIB, Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.resource_list import ResourceList, fetch_resource_list
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher
from a2a_gateway.upstream.refresh import BackgroundRefresher, BackgroundTasks

_CACHE_BYTES, _ENTRY_BYTES = 128 * MIB, 4 * KIB
_LINKED_CALLERS, _LINKS_EACH = 512, 1024


class ResourceLinks(NamedTuple):
    """Resource links are the resources that a server has named to a caller, who may read them next."""

    caller_uid: str
    keys: list[bytes]

    @classmethod
    def of(cls, caller_uid: str, server_uid: str, uris: Sequence[str]) -> "ResourceLinks":
        return cls(caller_uid, [_link_key(server_uid, uri) for uri in uris[-_LINKS_EACH:]])


class CachedResourceList:
    """The last list that a server gave a caller. It is kept while the server is down."""

    def __init__(self, watcher: ToolListWatcher, caller: ToolCaller, cache: "ResourceCache") -> None:
        self.watcher, self.caller = watcher, caller
        self.listed: ResourceList | None = None
        self.was_fetched, self.counted_bytes = False, 0
        self.failure: Refusal | None = None
        """Why the latest fetch failed, if it did."""
        self.refresher = BackgroundRefresher(partial(cache.fetch, self), cache.tasks)

    @property
    def lacks_account(self) -> bool:
        """Whether the latest fetch failed because the caller has no account of its own at the server."""
        return self.failure is not None and self.failure.reason in (
            Reason.ACCOUNT_NOT_CONNECTED,
            Reason.PERSON_REQUIRED,
        )

    @property
    def is_unknown(self) -> bool:
        """Whether the server may have resources, and has never said which."""
        declared = self.watcher.client.description.capabilities
        return not self.was_fetched and ("resources" in declared if declared else bool(self.watcher.problem))


class ResourceCache:
    """The resource cache has the lists and links of recent callers.

    When it is full, the caller with the most loses its least recently used list, which is fetched again if needed.
    """

    def __init__(self, limits: Limits, tasks: BackgroundTasks, max_bytes: int = _CACHE_BYTES) -> None:
        self._limits, self.tasks, self._room = limits, tasks, max_bytes
        self._lists: dict[str, dict[str, CachedResourceList]] = {}
        self._bytes = Counter[str]()
        self.on_change: Callable[[str], None] = lambda _: None
        """Takes the uid of a caller, one of whose lists has changed."""
        self._changes: LRUCache[str, int] = LRUCache(_LINKED_CALLERS * 8)
        self._links: LRUCache[str, LRUCache[bytes, None]] = LRUCache(_LINKED_CALLERS)

    def find(self, caller_uid: str, watcher: ToolListWatcher) -> CachedResourceList | None:
        cached = self._lists.get(caller_uid, {}).get(watcher.server.name)
        return cached if cached and cached.watcher is watcher else None

    def list_for(self, caller: ToolCaller, watcher: ToolListWatcher) -> CachedResourceList:
        """Return the caller's list, which may not have been fetched. Its next fetch uses this caller's token."""
        cached = self.find(caller.uid, watcher) or CachedResourceList(watcher, caller, self)
        cached.caller = caller
        self._keep(cached)
        return cached

    async def fetch(self, cached: CachedResourceList) -> None:
        earlier = cached.listed
        try:
            async with asyncio.timeout(3 * self._limits.connect_seconds):
                cached.listed, cached.failure = await fetch_resource_list(cached.watcher, cached.caller), None
            cached.was_fetched = True
        except TimeoutError:
            cached.failure = unreachable("listing its resources timed out")
        except Refusal as refusal:
            cached.failure = refusal
            if cached.lacks_account:  # What an earlier account listed is no longer this caller's.
                cached.listed, cached.was_fetched = ResourceList(), True
        if cached.listed != earlier:
            self._note_change(cached.caller.uid)
        if self.find(cached.caller.uid, cached.watcher) is cached:
            self._keep(cached)

    def assume_empty(self, cached: CachedResourceList) -> None:
        """Take a list that has not come for an empty one, so that its arrival is a change to announce."""
        if cached.listed is None:
            cached.listed = ResourceList()
            self._note_change(cached.caller.uid)

    def changes_for(self, caller_uid: str) -> int:
        """Return a number that changes whenever one of the caller's lists does."""
        return self._changes.get(caller_uid, 0)

    def note_links(self, links: ResourceLinks) -> None:
        for key in links.keys:
            self._links.setdefault(links.caller_uid, LRUCache(_LINKS_EACH))[key] = None

    def was_linked(self, caller_uid: str, server_uid: str, uri: str) -> bool:
        return _link_key(server_uid, uri) in self._links.get(caller_uid, ())

    def _note_change(self, uid: str) -> None:
        self._changes[uid] = self.changes_for(uid) + 1
        self.on_change(uid)

    def _keep(self, cached: CachedResourceList) -> None:
        """Measure the list, make it its caller's newest, and drop lists until all fit."""
        uid, server = cached.caller.uid, cached.watcher.server.name
        if server in self._lists.get(uid, ()):
            self._drop(uid, server)
        cached.counted_bytes = _ENTRY_BYTES + (cached.listed.size if cached.listed else 0)
        self._lists.setdefault(uid, {})[server] = cached
        self._bytes[uid] += cached.counted_bytes
        self._room -= cached.counted_bytes
        while self._room < 0:
            [(largest, _)] = self._bytes.most_common(1)
            self._drop(largest, next(iter(self._lists[largest])))

    def _drop(self, uid: str, server: str) -> None:
        freed = self._lists[uid].pop(server).counted_bytes
        self._bytes[uid] -= freed
        self._room += freed
        if not self._lists[uid]:
            del self._lists[uid], self._bytes[uid]


def _link_key(server_uid: str, uri: str) -> bytes:
    return cache_key(msgspec.msgpack.encode((server_uid, uri)))
