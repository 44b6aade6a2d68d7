"""Fetching a client's keys as the gateway would, without the gateway."""

from a2a_gateway.config.home import Home
from a2a_gateway.config.settings import Settings
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.client_keys import ClientKeysState, ClientKeysWatcher
from a2a_gateway.upstream.fetch import DocumentFetcher
from a2a_gateway.upstream.refresh import BackgroundTasks


async def fetch_client_keys(url: str, home: Home, settings: Settings) -> ClientKeysState:
    """Returns the current keys at a JWKS URL that an admin gave, or why there are none."""
    async with HttpClient(settings.limits, settings.proxy_for(home.root)) as session:
        watcher = ClientKeysWatcher(url, DocumentFetcher(session, settings.limits), BackgroundTasks())
        await watcher.fetch()
    return watcher.state
