"""A request with what came back. Nothing about the shape of what a target sends is assumed."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from conformance.mocks.listener import Arrival

Json = dict[str, Any]


def dig(value: Any, *path: str | int) -> Any:
    """None where the path leads nowhere."""
    for key in path:
        is_there = key in value if isinstance(value, dict) else isinstance(value, list) and key in range(len(value))
        value = value[key] if is_there else None
    return value


def text_at(value: Any, *path: str | int) -> str:
    return found if isinstance(found := dig(value, *path), str) else ""


def list_at(value: Any, *path: str | int) -> list[Any]:
    return found if isinstance(found := dig(value, *path), list) else []


def object_at(value: Any, *path: str | int) -> Json:
    return found if isinstance(found := dig(value, *path), dict) else {}


def members_named(value: Any, name: str) -> Iterator[Any]:
    """At any depth."""
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        if key == name:
            yield child
        yield from members_named(child, name)


def parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


@dataclass
class Answer:
    request: httpx.Request
    status: int = 0
    """0 if there was no HTTP answer."""
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    body: bytes = b""
    problem: str = ""
    arrived: Sequence[Arrival] = ()
    """The calls that reached the suite's agents and tool servers meanwhile."""
    marker: str = ""
    """It is in this message alone. If it is set, one of the suite's agents is behind the URL."""
    is_send: bool = False

    @property
    def is_stream(self) -> bool:
        return str(self.headers.get("content-type")).startswith("text/event-stream")

    @property
    def payloads(self) -> list[Any]:
        """The body's JSON, or that of each complete event."""
        if not self.is_stream:
            return [parsed(self.body)]
        *frames, _ = re.split(rb"\n\n", self.body.replace(b"\r\n", b"\n"))
        data = (b"\n".join(line[5:] for line in each.split(b"\n") if line.startswith(b"data:")) for each in frames)
        return [parsed(each) for each in data if each]

    @property
    def json(self) -> Json:
        return object_at(self.payloads, 0)

    @property
    def results(self) -> list[Json]:
        """Out of their JSON-RPC envelopes."""
        return [object_at(each, "result") if dig(each, "jsonrpc") else object_at(each) for each in self.payloads]

    @property
    def result(self) -> Json:
        return object_at(self.results, 0)

    @property
    def error(self) -> Any:
        return next(filter(None, (dig(each, "error") for each in self.payloads)), None)

    @property
    def ok(self) -> bool:
        is_answered = 200 <= self.status < 300 and bool(self.payloads)
        return is_answered and not self.error and not any(each.get("isError") for each in self.results)

    @property
    def text(self) -> str:
        """With JSON's escapes undone, for looking for what must or must not be there."""
        decoded = json.dumps([each for each in self.payloads if each is not None], ensure_ascii=False)
        return f"{self.body.decode(errors='replace')}\n{decoded}"

    @property
    def summary(self) -> str:
        if not self.status:
            return f"no answer ({self.problem})"
        error = self.error
        said = error if isinstance(error, str) else text_at(error, "message")
        code = dig(error, "code")
        return (
            f"HTTP {self.status}"
            + (f", error {code}" if code not in (None, self.status) else "")
            + (f": {said}" if said else "")
        )

    def shown_request(self) -> str:
        request = self.request
        target = request.extensions.get("target", request.url.raw_path).decode("latin-1")
        try:
            body = request.content
        except httpx.RequestNotRead:
            body = b"(sent in chunks)"
        return _shown(f"{request.method} {target}", request.headers, body)

    def shown_response(self) -> str:
        return _shown(f"HTTP {self.status}", self.headers, self.body) if self.status else self.summary


def _shown(first_line: str, headers: httpx.Headers, body: bytes) -> str:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.multi_items())]
    return "\n".join([*lines, "", body.decode(errors="replace").replace("\r\n", "\n")]).rstrip()
