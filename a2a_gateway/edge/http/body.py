"""Reading a request's body within its limits on size, time and memory."""

import asyncio
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from starlette.requests import Request

from a2a_gateway.edge.http.request import BODY_COMPLETE, CALLER, HEADER_INDEX
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.net.byte_budget import REQUESTS, SMALL_BYTES, ByteReservation


async def read_body(request: Request, limit_name: str, max_bytes: int, max_seconds: float) -> bytes:
    """Return the body, decompressed if it is gzip. `limit_name` is the limit that a refusal for size names."""
    headers, length = request.scope[HEADER_INDEX], None
    if "content-length" in headers:
        length = int(headers["content-length"][0].lstrip("0")[:20] or 0)
        # Most bodies come with their head, and are too small for any limit to apply.
        is_plain = length <= SMALL_BYTES and length <= max_bytes and "content-encoding" not in headers
        if is_plain and BODY_COMPLETE in request.scope["state"] and "body" in (message := await request.receive()):
            whole: bytes = message["body"]
            return whole
    too_large = partial(over_limit, "The request", limit_name, max_bytes)
    encoding = ",".join(headers.get("content-encoding", ())).strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise Refusal(Reason.UNSUPPORTED_ENCODING, "The only Content-Encoding supported is gzip.")
    if length and length > max_bytes:
        raise too_large()
    body, reservation, has_more = bytearray(), None, True
    try:
        async with asyncio.timeout(max_seconds):
            while has_more:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise Refusal(Reason.REQUEST_TIMEOUT, "The body is incomplete.", cause="the caller left")
                body += message.get("body", b"")
                if len(body) > max_bytes:
                    raise too_large()
                if len(body) > SMALL_BYTES:
                    reservation = reservation or _reserve(request)
                    reservation.resize(len(body))
                has_more = message.get("more_body", False)
        if encoding == "gzip":
            body[:] = _gunzip(body, max_bytes, too_large)
            if len(body) > SMALL_BYTES:
                (reservation or _reserve(request)).resize(len(body))
        return bytes(body)
    except TimeoutError:
        raise body_timed_out(max_seconds) from None
    finally:
        body.clear()  # A refusal's traceback would otherwise keep the body in memory.


def body_timed_out(seconds: float) -> Refusal:
    text = f"The body took longer than the limit request_seconds ({seconds:g})."
    return Refusal(Reason.REQUEST_TIMEOUT, text, cause="over request_seconds")


def _reserve(request: Request) -> ByteReservation:
    return REQUESTS.claim_for_this_task(request.scope["state"].get(CALLER, ""))


def _gunzip(compressed: bytearray, max_bytes: int, too_large: Callable[[], Refusal]) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    with suppress(zlib.error):
        body = inflater.decompress(compressed, max_bytes + 1)
        if len(body) > max_bytes:
            del body
            raise too_large()
        if inflater.eof and not inflater.unused_data:
            return body
    raise Refusal(Reason.PARSE_ERROR, "The body is not one whole gzip stream.")
