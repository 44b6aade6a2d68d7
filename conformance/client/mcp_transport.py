"""The MCP transport sends requests over Streamable HTTP, in the newest revision that the server speaks."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from conformance.client.http import Headers, HttpClient, build_request
from conformance.client.response import NEEDS_RESULT, Response
from conformance.errors import CheckFailed, NotRun
from conformance.protocol import mcp
from conformance.protocol.json_values import Json, list_at, text_at

_ROUTE = ("method", "url", "path")


def revision_in(handshake: Response) -> str:
    """Return the revision that the result of `initialize` names, or an empty string."""
    named = text_at(handshake.result, "protocolVersion")
    return named if handshake.ok and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", named) else ""


class McpTransport:
    """An MCP transport learns a server's revision from the first caller that it accepts, and keeps callers' sessions.

    `changes` give a request another `method`, `url`, `path` or `content`.
    """

    def __init__(self, http: HttpClient, url: str) -> None:
        self.http, self.url, self.revision = http, url, ""
        self.offer: Json = {}
        """The result of the `server/discover` or `initialize` that showed the revision."""
        self._has_sessions = True
        self._sessions: dict[str, Headers] = {}
        self._opened: list[Headers] = []

    def predates(self, revision: str) -> bool:
        """Whether the server has shown that it speaks only revisions before this one."""
        return "" < self.revision < revision

    def build(self, body: Json | None, headers: Headers, **changes: Any) -> httpx.Request:
        arguments: Json = (
            {"method": "POST", "url": self.url} | ({} if "content" in changes else {"json": body}) | changes
        )
        typed = {"Content-Type": "application/json"} if body else {}
        request = build_request(headers={**mcp.ACCEPT, **typed, **headers}, **arguments)
        request.extensions[NEEDS_RESULT] = bool(body and "id" in body)
        return request

    def post(self, body: Json | None, headers: Headers, **changes: Any) -> Response:
        """Send a message as it is, outside the sessions that are kept here."""
        return self.http.send(self.build(body, headers, **changes))

    def request(
        self, operation: str, params: Json, headers: Headers, capability: str = "", **changes: Any
    ) -> httpx.Request:
        """Return a request in the caller's session. `begin` must come first."""
        own, body = mcp.write_request(self.revision or mcp.WITH_HANDSHAKE[0], operation, params, capability)
        return self.build(body, {**own, **self._sessions.get(_caller(headers, changes), {}), **headers}, **changes)

    def send(self, operation: str, params: Json, headers: Headers, capability: str = "", **changes: Any) -> Response:
        """Send a request, after the handshake if one is due. If the server refuses that, return its refusal.

        The handshake has the request's credential and route, so it is refused for the same reason.
        """
        route = {name: changes[name] for name in _ROUTE if name in changes}
        for _ in range(2):
            refusal = self.begin(lambda: {**headers, "Content-Encoding": None}, **route)
            if refusal and (self.revision or not refusal.status):
                return refusal
            response = self.http.send(self.request(operation, params, headers, capability, **changes))
            if refusal:  # The revision is still unknown, and a server without sessions may have taken the request.
                return response if response.ok or response.forwarded else refusal
            # The session may have expired, or a malformed request may have broken it.
            is_suspect = response.status in (0, 400, 404) or response.status >= 500
            dropped = self._sessions.pop(_caller(headers, route), None) if is_suspect else None
            if not (dropped and response.status) or "content" in changes:
                break
        return response

    def begin(self, headers: Callable[[], Headers], **route: Any) -> Response | None:
        """Learn the revision if it is unknown, and open the caller's session if it needs one. Return any refusal."""
        if not self.revision:
            offer = self._discover(headers, route)
            if offer.ok and mcp.CURRENT in list_at(offer.result, "supportedVersions"):
                self.revision, self.offer, self._has_sessions = mcp.CURRENT, offer.result, False
            elif not offer.status or offer.is_rate_limited:
                return offer
        if not self._has_sessions or (caller := _caller(headers(), route)) in self._sessions:
            return None
        handshake, session = self.open_session(headers, **route)
        if not handshake.ok:
            return handshake
        if not self.revision:
            self.revision, self.offer = revision_in(handshake) or mcp.WITH_HANDSHAKE[-1], handshake.result
        self._has_sessions = bool(self._opened or session[mcp.SESSION_HEADER])
        if session[mcp.SESSION_HEADER]:
            self._sessions[caller] = session
            self._opened.append({**headers(), "DPoP": None, **session})
        return None

    def open_session(self, headers: Callable[[], Headers], **route: Any) -> tuple[Response, dict[str, Any]]:
        """Do the handshake. Return the answer to `initialize`, and the headers for requests in the new session."""
        handshake = self.post(mcp.INITIALIZE, headers(), **route)
        session = {
            mcp.VERSION_HEADER: revision_in(handshake) or None,
            mcp.SESSION_HEADER: handshake.headers.get(mcp.SESSION_HEADER),
        }
        if handshake.ok:
            self.post(mcp.INITIALIZED, {**session, **headers()}, **route)
        return handshake, session

    def close(self) -> None:
        """End the sessions, so that they do not count against the server's limits."""
        self.http.sent = 0
        with suppress(CheckFailed, NotRun):
            for headers in self._opened:
                if not self.post(None, headers, method="DELETE").status:
                    break

    def _discover(self, headers: Callable[[], Headers], route: Json) -> Response:
        """Ask for the server's revisions. Many servers redirect between `/mcp` and `/mcp/`, which clients follow."""
        own, body = mcp.write_request(mcp.CURRENT, "server/discover", {})
        offer = self.post(body, {**own, **headers()}, **route)
        other = self.url.removesuffix("/") if self.url.endswith("/") else self.url + "/"
        if not route and offer.status in (307, 308) and offer.headers.get("location") in (other, httpx.URL(other).path):
            self.url = other
            return self.post(body, {**own, **headers()})
        return offer


def _caller(headers: Headers, changes: Json) -> str:
    """Return what tells one caller from another. A credential can be in the URL, or in any header but these two."""
    lasting = {name: value for name, value in headers.items() if name not in ("DPoP", "Content-Encoding")}
    return repr((lasting, changes.get("url")))
