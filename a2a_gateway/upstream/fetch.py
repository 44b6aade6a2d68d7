"""This module fetches public documents from upstreams: Agent Cards, key sets and OpenID discovery documents."""

import asyncio
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from a2a_gateway._lib.text import is_blank, quoted
from a2a_gateway.cards import CardError
from a2a_gateway.cards.interfaces import WELL_KNOWN_PATH
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.keys import KeyFormatError, KeySet, contains_private_key, load_key_set
from a2a_gateway.net.freshness import fresh_seconds
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, describe_error
from a2a_gateway.net.http_response import HttpResponse

_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class FetchError(GatewayError):
    """A fetch error means that no document was received, so nothing is known about its content."""


class DocumentNotFound(FetchError):
    """The server responded, but with a redirect or an error status."""

    def __init__(self, url: str, what: str, status: int, location: str | None) -> None:
        self.status = status
        self.location = location if 300 <= status < 400 else None
        if self.location is not None:
            self.answer = f"redirects to {quoted(self.location, 200)}"
            super().__init__(f"{url} {self.answer}; redirects are not followed, so give the final URL")
        else:
            self.answer = f"answered HTTP {status}" + (", so it needs credentials" if status in (401, 403) else "")
            super().__init__(f"{url} {self.answer}; if the {what} is elsewhere, give its URL")


@dataclass(frozen=True)
class FetchedDocument:
    """A fetched document is a response's body, with what is needed to fetch it conditionally next time."""

    url: str
    body: bytes
    conditions: Mapping[str, str]
    """The request headers that ask for the document only if it has changed."""
    fresh_seconds: float = field(default=0, compare=False)
    """The time for which the response's headers let a cache reuse it."""


@dataclass(frozen=True)
class DocumentFetcher:
    """The document fetcher gets small JSON documents within size and time limits, and follows no redirects."""

    session: HttpClient
    limits: Limits
    tls: ssl.SSLContext | None = None
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    size_limit: tuple[str, int] | None = None
    """The name and the value of a limit that replaces `card_bytes`."""

    async def card(self, url: str, earlier: FetchedDocument | None = None) -> FetchedDocument:
        """Fetch an Agent Card, given either the agent's base URL or the card's own URL."""
        try:
            return await self.get(usual_card_url(url), earlier)
        except DocumentNotFound as error:
            if url == usual_card_url(url) or not urlsplit(url).path.strip("/"):
                raise
            try:
                return await self.get(url, earlier)
            except DocumentNotFound:
                raise error from None

    async def get(self, url: str, earlier: FetchedDocument | None, what: str = "card") -> FetchedDocument:
        """Fetch one URL, or return `earlier` if it is unchanged. Raises FetchError, or CardError if it is too large."""
        conditions = earlier.conditions if earlier and earlier.url == url else {}
        limit_name, max_bytes = self.size_limit or ("card_bytes", self.limits.card_bytes)
        headers = {"Accept": "application/json", "A2A-Version": "1.0", **self.credentials, **conditions}
        try:
            async with asyncio.timeout(self.limits.connect_seconds):
                with await self.session.request("GET", url, headers, tls=self.tls) as response:
                    if response.status == 304 and earlier and conditions:
                        return earlier
                    if response.status == 200:
                        content = await response.read(max_bytes, uses_budget=False)
                        return FetchedDocument(url, content, _conditions(response), fresh_seconds(response.headers))
        except BodyTooLarge:
            raise CardError(f"the {what} is over the limit {limit_name} ({max_bytes})") from None
        except (HttpFailure, TimeoutError) as error:
            raise FetchError(f"cannot fetch {url}: {describe_error(error)}") from None
        raise DocumentNotFound(url, what, response.status, response.headers.get("Location"))


def usual_card_url(url: str) -> str:
    """Return where the card is, unless a setting says otherwise, given the agent's base URL or the card's own URL."""
    parts = urlsplit(url)
    if parts.path.endswith(".json"):
        return url
    return parts._replace(path=parts.path.rstrip("/") + WELL_KNOWN_PATH).geturl()


def _conditions(response: HttpResponse) -> dict[str, str]:
    """Return one conditional header. The ETag is preferred, as a date cannot tell two changes in one second apart."""
    for validator, condition in _CONDITIONS.items():
        if (value := response.headers.get(validator, "")) and value.isascii() and value.isprintable():
            return {condition: value}
    return {}


def read_key_set(content: bytes) -> KeySet:
    """Parse a fetched JWKS. Raises KeyFormatError for any other format, and for a set with a private key in it."""
    if not re.match(rb"(\xef\xbb\xbf)?\s*\{", content):
        raise KeyFormatError("it is empty" if is_blank(content) else "it is not a JWKS")
    keys = load_key_set(content)
    if contains_private_key(content):
        raise KeyFormatError("it publishes a private key")
    return keys
