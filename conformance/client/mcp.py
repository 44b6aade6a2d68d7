"""The MCP endpoint client is the protected endpoint of a target that is only an MCP server."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx

from conformance.client.agent import bearer
from conformance.client.http import Headers, HttpClient
from conformance.client.mcp_transport import McpTransport
from conformance.client.response import Response
from conformance.errors import NotRun
from conformance.markers import unique
from conformance.protocol import mcp
from conformance.protocol.json_values import Json, text_at, value_at


def is_mcp_endpoint(http: HttpClient, url: str) -> bool:
    """Whether a URL that has no Agent Card serves MCP. Behind a login, only the URL's name can show it."""
    transport = McpTransport(http, url)
    if refusal := transport.begin(dict):
        parts = urlsplit(url)
        return refusal.status in (401, 403) and "mcp" in re.split(r"[/._-]", f"{parts.hostname}{parts.path}".lower())
    transport.close()
    return "capabilities" in transport.offer


class McpEndpointClient:
    """An MCP endpoint client lists the server's tools. It calls a tool only if it is given one."""

    error_statuses: tuple[int, ...] = (200, 400, 404)

    def __init__(
        self, transport: McpTransport, tool: str | None, arguments: Json | None = None, *, is_mocked: bool = False
    ) -> None:
        self.http, self.url, self.is_mocked = transport.http, transport.url, is_mocked
        self._transport, self._tool, self._arguments = transport, tool, arguments or {}

    @property
    def send_url(self) -> str:
        return self._transport.url

    def _call(self, metadata: Json | None) -> tuple[str, Json]:
        """Return the method and the parameters of the harmless call."""
        meta = {"_meta": metadata} if metadata else {}
        if self._tool is None:
            return "tools/list", meta
        arguments = {"text": unique()} if self.is_mocked else self._arguments
        return "tools/call", {"name": self._tool, "arguments": arguments} | meta

    def send(self, token: str | None, headers: Headers | None = None, *, text: str = "") -> Response:
        return self.send_changed(token, headers, metadata={"text": text} if text else None)

    def send_changed(self, token: str | None, headers: Headers | None = None, **changes: Any) -> Response:
        operation, params = self._call(changes.pop("metadata", None))
        response = self._transport.send(operation, params, {**bearer(token), **(headers or {})}, **changes)
        response.marker = text_at(params, "arguments", "text") if self.is_mocked and "content" not in changes else ""
        return response

    def plain_request(
        self, token: str | None, headers: Headers | None = None, *, metadata: Json | None = None
    ) -> httpx.Request:
        sent = {**bearer(token), **(headers or {})}
        self.begin(lambda: sent)
        return self._transport.request(*self._call(metadata), sent)

    def begin(self, headers: Callable[[], Headers]) -> Response | None:
        return self._transport.begin(headers)

    def challenge(self, headers: Headers | None = None) -> Response:
        return self.send(None, headers)

    def anonymous_operations(self) -> Iterator[tuple[str, Response]]:
        lists: dict[str, Json] = {f"{kind}/list": {} for kind in ("tools", "resources", "prompts")}
        for operation, params in (lists | dict([self._call(None)])).items():
            responses = {operation: self._transport.send(operation, params, {})}
            if self._transport.revision == mcp.CURRENT:  # A server may well have other code for the older revisions.
                own, body = mcp.write_request(older := mcp.WITH_HANDSHAKE[0], operation, params)
                if (response := self._transport.post(body, own)).ok or response.status == httpx.codes.UNAUTHORIZED:
                    responses[f"{operation} in MCP {older}"] = response
            for what, response in responses.items():
                if operation.startswith("tools/") or value_at(response.error, "code") != mcp.METHOD_NOT_FOUND:
                    yield what, response

    def senders(self) -> dict[str, Callable[[str | None], Response]]:
        return {"MCP": self.send}

    def predates(self, revision: str) -> bool:
        return self._transport.predates(revision)

    def require_policy(self) -> None:
        if self._tool is None:
            raise NotRun("a server may apply its rules and limits only to calls of tools: give mcp_tool")
