"""An MCP session is what `initialize` opens in the revisions before 2026-07-28."""

from collections.abc import Iterator
from contextlib import contextmanager

from conformance.client.agent import bearer
from conformance.client.response import Response
from conformance.errors import FeatureAbsent
from conformance.protocol import mcp
from conformance.protocol.bindings import rpc_request
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import SuiteRun
from conformance.target import Role

_STREAM_SECONDS = 5


class McpSession:
    """An MCP session is one that a test client has opened. A check uses its id with any credential."""

    def __init__(self, run: SuiteRun, role: Role) -> None:
        self._transport, self.owner = McpClient(run).transport, run.token(role)
        self._transport.begin(lambda: bearer(self.owner))
        handshake, self._headers = self._transport.open_session(lambda: bearer(self.owner))
        if not handshake.ok and self._transport.revision == mcp.CURRENT:
            raise FeatureAbsent(f"the target speaks only MCP {mcp.CURRENT}, which has no sessions")
        self.handshake = run.accepted(handshake, "the handshake")
        self.id: str = self._headers[mcp.SESSION_HEADER] or ""
        if not self.id:
            raise FeatureAbsent("the target gives out no MCP session ids")

    def list_tools(self, token: str | None, other_id: str = "") -> Response:
        named = {mcp.SESSION_HEADER: other_id or self.id}
        return self._transport.post(rpc_request("tools/list", {}), self._headers | named | bearer(token))

    def listen(self, token: str | None) -> Response:
        """Ask for the session's stream, and return the response without its body."""
        request = self._transport.build(None, self._headers | bearer(token), method="GET")
        with self._transport.http.open(request, _STREAM_SECONDS) as stream:
            return stream.response

    def end(self, token: str | None) -> Response:
        return self._transport.post(None, self._headers | bearer(token), method="DELETE")


@contextmanager
def new_session(run: SuiteRun, role: Role = "first") -> Iterator[McpSession]:
    session = McpSession(run, role)
    try:
        yield session
    finally:
        session.end(session.owner)
