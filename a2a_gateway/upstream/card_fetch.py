"""Fetching a card from an agent's base URL, or from the card's own."""

import asyncio
from urllib.parse import urlsplit

import aiohttp

from a2a_gateway.cards import CardError
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError
from a2a_gateway.text import quoted
from a2a_gateway.upstream.http import BodyTooLarge, describe, read_body

WELL_KNOWN_PATH = "/.well-known/agent-card.json"


class CardUnreachable(GatewayError):
    """No card was had, so nothing is known of it."""


async def fetch_card(session: aiohttp.ClientSession, url: str, limits: Limits) -> bytes:
    parts = urlsplit(url)
    if parts.path.endswith(".json"):
        return await _get(session, url, limits)
    try:
        return await _get(session, parts._replace(path=parts.path.rstrip("/") + WELL_KNOWN_PATH).geturl(), limits)
    except _NoCardHere as error:
        if not parts.path.strip("/"):
            raise
        try:
            return await _get(session, url, limits)
        except _NoCardHere:
            raise error from None


class _NoCardHere(CardUnreachable):
    pass


async def _get(session: aiohttp.ClientSession, url: str, limits: Limits) -> bytes:
    headers = {"Accept": "application/json", "A2A-Version": "1.0"}
    try:
        async with (
            asyncio.timeout(limits.connect_seconds),
            session.get(url, headers=headers, allow_redirects=False) as response,
        ):
            if response.status == 200:
                return await read_body(response, limits.card_bytes)
    except BodyTooLarge:
        raise CardError(f"the card is over the limit card_bytes ({limits.card_bytes})") from None
    except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
        raise CardUnreachable(f"cannot fetch {url}: {describe(error)}") from None
    if 300 <= response.status < 400:
        target = quoted(response.headers.get("Location", ""), 200)
        raise _NoCardHere(f"{url} redirects to {target}; redirects are not followed, so give the final URL")
    raise _NoCardHere(f"{url} answered HTTP {response.status}; if the card is elsewhere, give its URL")
