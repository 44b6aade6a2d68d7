"""Fetching apps' metadata documents, within limits that keep a stranger from flooding a host or the gateway."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from a2a_gateway._lib import clock
from a2a_gateway._lib.cache import LruCache
from a2a_gateway._lib.shares import CallerShare, counted_against
from a2a_gateway.cards import CardError
from a2a_gateway.config.client_documents import ClientDocumentSettings
from a2a_gateway.config.urls import host_of
from a2a_gateway.gate.call_limits import ConcurrencySlot, network_of, rate_limited
from a2a_gateway.oauth.registration.metadata_document import (
    MetadataDocument,
    no_document,
    read_metadata_document,
    require_document_url,
)
from a2a_gateway.state.rate_limiter import RateLimiter
from a2a_gateway.upstream.client_documents import ClientDocumentFetcher
from a2a_gateway.upstream.fetch import FetchError

CACHED_APPS = 256  # The size of an entry follows from `document_bytes`.


@dataclass(frozen=True)
class _CachedDocument:
    document: MetadataDocument
    fresh_until: float


class MetadataDocumentCache:
    """The metadata document cache fetches each URL once at a time, and keeps the valid documents. It keeps no error."""

    def __init__(
        self, kind: str, settings: ClientDocumentSettings, fetcher: ClientDocumentFetcher, rates: RateLimiter
    ) -> None:
        self._kind, self._settings, self._fetcher, self._rates = kind, settings, fetcher, rates
        self._documents: LruCache[str, _CachedDocument] = LruCache(CACHED_APPS)
        self._running: dict[str, asyncio.Task[MetadataDocument]] = {}

    async def get(self, url: str, address: str | None = None) -> MetadataDocument:
        """Return the document, and count any fetch against the caller's `address`. Raises OAuthError or Refusal."""
        if (cached := self._documents.get(url)) and clock.now() < cached.fresh_until:
            return cached.document
        if running := self._running.get(url):
            return await asyncio.shield(running)
        require_document_url(url)
        async with self._within_limits(url, address):
            if url not in self._running:
                self._running[url] = asyncio.create_task(self._load(url))
                self._running[url].add_done_callback(partial(self._finish, url))
            return await asyncio.shield(self._running[url])

    async def key_set(self, url: str) -> bytes:
        """Return the JWKS that the document has or names. Raises OAuthError, Refusal, FetchError or CardError."""
        document = await self.get(url)
        if not document.jwks_uri:
            return document.jwks
        async with self._within_limits(document.jwks_uri, None):
            return (await self._fetcher.get(document.jwks_uri, None, "key set")).body

    @asynccontextmanager
    async def _within_limits(self, url: str, address: str | None) -> AsyncIterator[None]:
        """Count one fetch of a URL against the limits. Raises Refusal."""
        open_fetches = self._settings.open_fetches
        async with AsyncExitStack() as slots:
            # The narrowest limits are first, so that one address's refused requests use up nothing that is shared.
            if address is not None:
                await slots.enter_async_context(self._slot(network_of(address), max(1, open_fetches // 4)))
                self._spend("fetches_per_minute_per_address", network_of(address), "address")
            await slots.enter_async_context(self._slot("all", open_fetches))
            self._spend("fetches_per_minute_per_host", host_of(url), "app's host")
            self._spend("fetches_per_minute", "all", "gateway")
            with counted_against(CallerShare(self._kind)):
                yield

    async def _load(self, url: str) -> MetadataDocument:
        try:
            fetched = await self._fetcher.get(url, None, "metadata document")
        except FetchError as error:
            raise no_document(str(error)) from None
        except CardError as error:
            raise no_document(f"{url}: {error}") from None
        document, settings = read_metadata_document(url, fetched.body), self._settings
        seconds = min(max(fetched.fresh_seconds, settings.min_cache_seconds), settings.max_cache_seconds)
        self._documents.put(url, _CachedDocument(document, clock.now() + seconds))
        return document

    def _finish(self, url: str, task: asyncio.Task[MetadataDocument]) -> None:
        del self._running[url]
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs a failure whose requests have all gone.

    def _slot(self, pool: str, limit: int) -> ConcurrencySlot:
        return ConcurrencySlot(self._rates, f"open_fetches/{self._kind}/{pool}", "open_fetches", limit)

    def _spend(self, limit_name: str, bucket: str, who: str) -> None:
        limit: int = getattr(self._settings, limit_name)
        if wait := self._rates.spend(f"{limit_name}/{self._kind}/{bucket}", limit / 60, limit):
            raise rate_limited(limit_name, limit, wait, who)
