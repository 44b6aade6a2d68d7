"""A protected endpoint is what the checks call when their subject is not A2A itself: an agent, or an MCP server."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import httpx

from conformance.client.http import Headers, HttpClient
from conformance.client.response import Response
from conformance.protocol.json_values import Json


class ProtectedEndpoint(Protocol):
    """A protected endpoint has one harmless call, which a check sends with different credentials and headers."""

    http: HttpClient
    url: str
    is_mocked: bool
    """Whether the call reaches one of the suite's mocks."""
    error_statuses: tuple[int, ...]
    """The statuses under which the protocol may put a denial or a rate limit, besides those that HTTP has for them."""

    @property
    def send_url(self) -> str:
        """The URL that the call goes to."""

    def send(self, token: str | None, headers: Headers | None = None, *, text: str = ...) -> Response:
        """Send the call, with this text in it."""

    def send_changed(self, token: str | None, headers: Headers | None = None, **changes: Any) -> Response:
        """Send the call in an HTTP request that has another `method`, `url`, `path` or `content`."""

    def plain_request(
        self, token: str | None, headers: Headers | None = None, *, metadata: Json = ...
    ) -> httpx.Request:
        """Return the call's HTTP request, and do not send it."""

    def begin(self, headers: Callable[[], Headers]) -> Response | None:
        """Do what must precede a caller's first call, with new headers for each request. Return the refusal, if any."""

    def challenge(self, headers: Headers | None = None) -> Response:
        """Send a request without a token, to get its 401."""

    def anonymous_operations(self) -> Iterator[tuple[str, Response]]:
        """Send each operation that the endpoint has without a token, and yield what to call it with its response."""

    def senders(self) -> dict[str, Callable[[str | None], Response]]:
        """Return, for the name of each wire format, a function that sends the call in it with a token."""

    def predates(self, revision: str) -> bool:
        """Whether the endpoint is an MCP server that speaks only revisions before this one."""

    def require_policy(self) -> None:
        """Raise NotRun if a target may rightly answer the call whatever the client's rights and rate."""
