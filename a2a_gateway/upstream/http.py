"""Outbound HTTP."""

import re

import aiohttp

from a2a_gateway import __version__
from a2a_gateway.config.limits import Limits
from a2a_gateway.upstream.egress import AddressRule, may_host_an_agent, sockets_under

# Under the 5 seconds after which uvicorn and Node close an idle connection, perhaps as we reuse it.
_IDLE_SECONDS = 4


class BodyTooLarge(Exception):
    pass


def new_session(limits: Limits, rule: AddressRule = may_host_an_agent) -> aiohttp.ClientSession:
    """No cookies, which would pass between callers, and no cap on connections, which one agent could fill."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=sockets_under(rule)),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=limits.connect_seconds, sock_read=limits.upstream_silence_seconds),
        headers={"User-Agent": f"a2a-gateway/{__version__}"},
    )


async def read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            raise BodyTooLarge
    return bytes(body)


def describe(error: Exception) -> str:
    """For admins: it may name an address. It never quotes what the other side sent."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientConnectorError):
        return re.sub(r" ssl:(<.*?>|\w+)", "", str(error))
    return f"the connection broke or did not speak HTTP ({type(error).__name__})"
