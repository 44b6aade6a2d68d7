"""A response is what the target returned for a request. Its accessors assume nothing about the body's shape."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from conformance.mocks.listener import ReceivedRequest
from conformance.protocol.bindings import GRPC_MESSAGE
from conformance.protocol.json_values import Json, object_at, parse_json, text_at, value_at

NEEDS_RESULT = "needs_result"
"""The httpx extension that marks a request to which only a JSON-RPC result is a success, and a web page is not."""


@dataclass
class Response:
    """A response holds a request, what the target returned, and the calls that reached the mocks meanwhile."""

    request: httpx.Request
    status: int = 0
    """The status is 0 if there was no HTTP response. `problem` then says why."""
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    body: bytes = b""
    problem: str = ""
    forwarded: Sequence[ReceivedRequest] = ()
    """The calls that reached the mock agents and tool servers during this request."""
    marker: str = ""
    """The text that identifies this request's message. It is set only if the message is for a mock agent."""
    is_send: bool = False
    raw_request: bytes = b""
    """The bytes that were sent in place of `request`, if HTTP libraries will not send such a request."""
    lacks_certificate: bool = False
    """Whether the request had no client's certificate, at a target that knows its clients by theirs."""
    grpc_status: str = ""
    """The name of a gRPC answer's status code. `status` and `body` are then what HTTP+JSON has for that answer."""

    @property
    def is_stream(self) -> bool:
        return str(self.headers.get("content-type")).startswith("text/event-stream")

    @property
    def payloads(self) -> list[Any]:
        """The body's JSON as a list of one, or the JSON of each complete event of a stream."""
        if not self.is_stream:
            return [parse_json(self.body)]
        *frames, _ = re.split(rb"\n\n", self.body.replace(b"\r\n", b"\n"))
        data = (b"\n".join(line[5:] for line in each.split(b"\n") if line.startswith(b"data:")) for each in frames)
        return [parse_json(each) for each in data if each.strip()]

    @property
    def json(self) -> Json:
        return object_at(self.payloads, 0)

    @property
    def results(self) -> list[Json]:
        """The payloads, without their JSON-RPC envelopes, and without the notifications that MCP sends among them."""
        replies = (each for each in self.payloads if not (value_at(each, "jsonrpc") and value_at(each, "method")))
        return [object_at(each, "result") if value_at(each, "jsonrpc") else object_at(each) for each in replies]

    @property
    def result(self) -> Json:
        return object_at(self.results, 0)

    @property
    def error(self) -> Any:
        return next(filter(None, (value_at(each, "error") for each in self.payloads)), None)

    @property
    def ok(self) -> bool:
        """Whether the status is 2xx and no payload reports a JSON-RPC or MCP error."""
        is_answered = 200 <= self.status < 300 and bool(self.payloads)
        if self.request.extensions.get(NEEDS_RESULT):
            is_answered &= any(value_at(each, "result") is not None for each in self.payloads)
        return is_answered and not self.error and not any(each.get("isError") for each in self.results)

    @property
    def lacks_result(self) -> bool:
        """Whether the request was one JSON-RPC call, and the answer has no `result`, not even a null one."""
        is_whole = isinstance(self.request.stream, httpx.ByteStream) and not self.raw_request
        is_call = is_whole and {"jsonrpc", "id"} <= object_at(parse_json(self.request.read())).keys()
        return is_call and not any("result" in object_at(each) for each in self.payloads)

    @property
    def is_rate_limited(self) -> bool:
        """Whether the answer is a 429, or a failed MCP tool result with Retry-After, which keeps a client's session."""
        is_limited_result = "retry-after" in self.headers and bool(self.result.get("isError"))
        return self.status == httpx.codes.TOO_MANY_REQUESTS or is_limited_result

    @property
    def text(self) -> str:
        """The body as text to search, both as it was sent and with JSON escapes decoded."""
        decoded = json.dumps([each for each in self.payloads if each is not None], ensure_ascii=False)
        return f"{self.body.decode(errors='replace')}\n{decoded}"

    @property
    def forwarded_text(self) -> str:
        """The calls that reached the mocks, as one text to search."""
        return "\n".join(request.text for request in self.forwarded)

    @property
    def summary(self) -> str:
        """The status and the error in a few words, for a check's reason."""
        if not self.status:
            return f"no answer ({self.problem})"
        error = self.error
        message = error if isinstance(error, str) else text_at(error, "message")
        code = value_at(error, "code")
        code_text = f", error {code}" if code not in (None, self.status) else ""
        return f"{self._status_line}{code_text}" + (f": {message}" if message else "")

    @property
    def _status_line(self) -> str:
        return f"gRPC {self.grpc_status} (as HTTP {self.status})" if self.grpc_status else f"HTTP {self.status}"

    @property
    def http_origin(self) -> str:
        """The request's origin, or an empty string if it was sent over gRPC or as raw bytes."""
        url = self.request.url
        is_ordinary = not (self.raw_request or GRPC_MESSAGE in self.request.extensions)
        return f"{url.scheme}://{url.netloc.decode()}" if is_ordinary else ""

    def shown_request(self) -> str:
        if self.raw_request:
            return self.raw_request.decode(errors="replace").replace("\r\n", "\n").rstrip()
        request = self.request
        target = request.extensions.get("target", request.url.raw_path).decode("latin-1")
        try:
            body = request.content
        except httpx.RequestNotRead:
            body = b"(sent in chunks)"
        return _shown(f"{request.method} {target}", request.headers, body)

    def shown_response(self) -> str:
        return _shown(self._status_line, self.headers, self.body) if self.status else self.summary


def _shown(first_line: str, headers: httpx.Headers, body: bytes) -> str:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.multi_items())]
    return "\n".join([*lines, "", body.decode(errors="replace").replace("\r\n", "\n")]).rstrip()
