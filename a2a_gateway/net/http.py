"""Outbound HTTP."""

import re
from collections.abc import AsyncGenerator

import aiohttp

from a2a_gateway import __version__
from a2a_gateway.config.addresses import may_host_an_agent
from a2a_gateway.config.limits import Limits
from a2a_gateway.net.budget import CURRENT_CALLER, REPLIES, SMALL_BYTES, ByteReservation
from a2a_gateway.net.egress import AddressRule, sockets_under
from a2a_gateway.net.time_slice import PIECE_BYTES, TimeSlice
from a2a_gateway.protocol import sse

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


async def read_body(response: aiohttp.ClientResponse, max_bytes: int, *, is_for_a_call: bool = True) -> bytes:
    """Cards, keys, tokens and tool lists are fetched one at a time, and must not fail for what calls hold."""
    body, claim, time_slice = bytearray(), None, TimeSlice(CURRENT_CALLER.get())
    try:
        while chunk := await response.content.readany():
            body += chunk
            if len(body) > max_bytes:
                raise BodyTooLarge
            if len(body) > SMALL_BYTES and is_for_a_call:
                claim = claim or REPLIES.claim_for_this_task(*_parties_to(response))
                claim.resize(len(body))
            if not response.content.is_eof():  # Most replies come whole, and never pause.
                await time_slice.pause_if_spent()
        return bytes(body)
    finally:
        body.clear()  # A refusal's traceback would keep it.


async def read_events(
    response: aiohttp.ClientResponse, reader: sse.SseReader, *, is_for_a_call: bool = True
) -> AsyncGenerator[bytes]:
    """A large event is counted until the next has come, as its readers keep it that long. Close it to end that."""
    latest_bytes, claim, time_slice = 0, None, TimeSlice(CURRENT_CALLER.get())
    try:
        while chunk := await response.content.readany():
            for start in range(0, len(chunk), PIECE_BYTES):
                for event in reader.feed(chunk[start : start + PIECE_BYTES]):
                    latest_bytes = len(event)
                    yield event
                    await time_slice.pause_if_spent()
                await time_slice.pause_if_spent()  # Comments and blank lines make no event.
            if is_for_a_call and (claim or latest_bytes > SMALL_BYTES or reader.held_bytes > SMALL_BYTES):
                claim = claim or ByteReservation(REPLIES, *_parties_to(response))
                claim.resize(sum(size for size in (latest_bytes, reader.held_bytes) if size > SMALL_BYTES))
    finally:
        if claim:
            claim.release()


def _parties_to(response: aiohttp.ClientResponse) -> tuple[str, str]:
    return f"{response.url.host}:{response.url.port}", CURRENT_CALLER.get()


def describe_error(error: Exception) -> str:
    """For admins: it may name an address. It never quotes what the other side sent."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientConnectorError):
        return re.sub(r" ssl:(<.*?>|\w+)", "", str(error))
    return f"the connection broke or did not speak HTTP ({type(error).__name__})"
