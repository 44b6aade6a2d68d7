"""This module fetches from URLs that no admin wrote: apps' metadata documents, and clients' key sets."""

import ssl
from pathlib import Path

from a2a_gateway._lib.shares import FairExecutor
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.tls_files import load_authorities
from a2a_gateway.net.egress import public_rule
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.fetch import DocumentFetcher, FetchedDocument, FetchError

# Whoever chooses a name can make its look-up slow, and uvloop has only two threads for all of the gateway's look-ups.
_LOOKUPS = FairExecutor("lookup", threads=32, threads_each=8)


class ClientDocumentFetcher:
    """The client document fetcher gets a document over https, from a public address or a network that is listed."""

    def __init__(self, home: Path, settings: Settings) -> None:
        """Raises TlsFileError if the CA file cannot be used."""
        table = settings.client_documents
        self.limits = settings.limits.model_copy(update={"connect_seconds": table.fetch_seconds})
        self._size_limit, self._rule = ("document_bytes", table.document_bytes), public_rule(table.private_networks)
        self._proxy = settings.proxy_for(home)
        self._tls: ssl.SSLContext | None = None
        if table.ca_file:
            self._tls = ssl.create_default_context()
            load_authorities(self._tls, home / table.ca_file)

    async def get(self, url: str, earlier: FetchedDocument | None, what: str) -> FetchedDocument:
        """Fetch one URL, or return `earlier` if it is unchanged. Raises FetchError, or CardError if it is too large."""
        if not url.startswith("https://"):
            raise FetchError(f"cannot fetch {url}: a client's {what} is fetched only over https")
        proxy = self._proxy and self._proxy.for_client_document(url)
        async with HttpClient(self.limits, proxy, self._rule, _LOOKUPS) as session:
            fetcher = DocumentFetcher(session, self.limits, self._tls, size_limit=self._size_limit)
            return await fetcher.get(url, earlier, what)
