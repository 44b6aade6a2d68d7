"""Reading a request's body within a size and a time."""

import asyncio
import zlib

from starlette.requests import ClientDisconnect, Request

from a2a_gateway.errors import Reason, Refusal, over_limit


async def read_body(request: Request, limit_name: str, max_bytes: int, max_seconds: float) -> bytes:
    too_large = over_limit("The request", limit_name, max_bytes)
    encoding = ",".join(request.headers.getlist("content-encoding")).strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise Refusal(Reason.UNSUPPORTED_ENCODING, "The only Content-Encoding supported is gzip.")
    if int(request.headers.get("content-length", "0").lstrip("0")[:20] or 0) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(max_seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
    except TimeoutError:
        message = f"The body took longer than the limit request_seconds ({max_seconds:g})."
        raise Refusal(Reason.REQUEST_TIMEOUT, message, cause="over request_seconds") from None
    except ClientDisconnect:
        raise Refusal(Reason.REQUEST_TIMEOUT, "The body is incomplete.", cause="the caller left") from None
    return _gunzip(body, max_bytes, too_large) if encoding == "gzip" else bytes(body)


def _gunzip(compressed: bytearray, max_bytes: int, too_large: Refusal) -> bytes:
    damaged = Refusal(Reason.PARSE_ERROR, "The body is not one whole gzip stream.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        body = inflater.decompress(compressed, max_bytes + 1)
    except zlib.error:
        raise damaged from None
    if len(body) > max_bytes:
        raise too_large
    if not inflater.eof or inflater.unused_data:
        raise damaged
    return body
