"""The heads of HTTP/1.1 responses, and the responses that come before any route."""

import re
import time
from collections.abc import Collection, Mapping
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import msgspec
from starlette.types import Message

from a2a_gateway.errors import Refusal
from a2a_gateway.protocol.error_details import rpc_status

_HEADER_LINES = re.compile(rb"(?:[-a-z0-9!#$%&'*+.^_`|~]++: [\t\x20-\x7e\x80-\xff]*+\r\n)*+")


def response_start(status: int, headers: Mapping[str, str]) -> Message:
    """Return the ASGI message that begins a response."""
    names, values = map(str.encode, map(str.lower, headers)), map(str.encode, headers.values())
    return {"type": "http.response.start", "status": status, "headers": [*zip(names, values, strict=True)]}


def response_head(status: int, headers: Collection[tuple[bytes, bytes]]) -> bytes:
    """Return the status line and the header lines. Raises ValueError if a header could be read as anything else."""
    lines = b"\r\n".join([*map(b": ".join, headers), b""])
    if lines.count(b"\n") != len(headers) or not _HEADER_LINES.fullmatch(lines):
        raise ValueError("a response header has a character that HTTP does not allow there")
    return _status_and_date(status, int(time.time())) + lines


@lru_cache(maxsize=16)
def _status_and_date(status: int, second: int) -> bytes:
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ndate: {formatdate(second, usegmt=True)}\r\n".encode()


def raw_text_response(status: int, text: str) -> bytes:
    """Return a complete response in plain text, after which the connection closes."""
    return _last_response(status, {"Content-Type": "text/plain; charset=utf-8"}, text.encode())


def raw_refusal_response(refusal: Refusal) -> bytes:
    """Return a complete HTTP response for a refusal that comes before any request, and so has no decision id."""
    retry = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
    body = msgspec.json.encode({"error": rpc_status(refusal, None)})
    return _last_response(refusal.reason.http_status, {"Content-Type": "application/json", **retry}, body)


def _last_response(status: int, headers: Mapping[str, str], body: bytes) -> bytes:
    start = response_start(status, {**headers, "Connection": "close", "Content-Length": str(len(body))})
    return response_head(status, start["headers"]) + b"\r\n" + body
