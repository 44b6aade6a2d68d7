"""Fetching a card, from an agent's base URL or from the card's own, and fetching a key set."""

import asyncio
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp

from a2a_gateway._lib.text import is_blank, quoted
from a2a_gateway.cards import CardError
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.keys import KeyFormatError, PublicKey, contains_private_key, load_public_keys
from a2a_gateway.net.http import BodyTooLarge, describe_error, read_body

WELL_KNOWN_PATH = "/.well-known/agent-card.json"
_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class FetchError(GatewayError):
    """No card was had, so nothing is known of it."""


class _DocumentNotFound(FetchError):
    pass


@dataclass(frozen=True)
class FetchedDocument:
    url: str
    body: bytes
    conditions: Mapping[str, str]
    """The headers that ask for it only if it has changed."""


@dataclass(frozen=True)
class DocumentFetcher:
    session: aiohttp.ClientSession
    limits: Limits
    tls: ssl.SSLContext | bool = True
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)

    async def card(self, url: str, earlier: FetchedDocument | None = None) -> FetchedDocument:
        parts = urlsplit(url)
        if parts.path.endswith(".json"):
            return await self.get(url, earlier)
        try:
            return await self.get(parts._replace(path=parts.path.rstrip("/") + WELL_KNOWN_PATH).geturl(), earlier)
        except _DocumentNotFound as error:
            if not parts.path.strip("/"):
                raise
            try:
                return await self.get(url, earlier)
            except _DocumentNotFound:
                raise error from None

    async def get(self, url: str, earlier: FetchedDocument | None, what: str = "card") -> FetchedDocument:
        conditions = earlier.conditions if earlier and earlier.url == url else {}
        headers = {"Accept": "application/json", "A2A-Version": "1.0", **self.credentials, **conditions}
        try:
            async with (
                asyncio.timeout(self.limits.connect_seconds),
                self.session.get(url, headers=headers, ssl=self.tls, allow_redirects=False) as response,
            ):
                if response.status == 304 and earlier and conditions:
                    return earlier
                if response.status == 200:
                    content = await read_body(response, self.limits.card_bytes, is_for_a_call=False)
                    return FetchedDocument(url, content, _conditions(response))
        except BodyTooLarge:
            raise CardError(f"the {what} is over the limit card_bytes ({self.limits.card_bytes})") from None
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            raise FetchError(f"cannot fetch {url}: {describe_error(error)}") from None
        if 300 <= response.status < 400:
            target = quoted(response.headers.get("Location", ""), 200)
            raise _DocumentNotFound(f"{url} redirects to {target}; redirects are not followed, so give the final URL")
        raise _DocumentNotFound(f"{url} answered HTTP {response.status}; if the {what} is elsewhere, give its URL")


def _conditions(response: aiohttp.ClientResponse) -> dict[str, str]:
    """One alone, and the ETag for choice: a date cannot tell two changes in one second apart."""
    for validator, condition in _CONDITIONS.items():
        if (value := response.headers.get(validator, "")) and value.isascii() and value.isprintable():
            return {condition: value}
    return {}


def read_key_set(content: bytes) -> list[PublicKey]:
    if not re.match(rb"(\xef\xbb\xbf)?\s*\{", content):
        raise KeyFormatError("it is empty" if is_blank(content) else "it is not a JWKS")
    keys = load_public_keys(content)
    if contains_private_key(content):
        raise KeyFormatError("it publishes a private key")
    return keys
