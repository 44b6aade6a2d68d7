"""The MCP client calls the target's MCP endpoint, in the newest revision that the target speaks."""

from contextlib import AbstractContextManager
from typing import Any

from conformance.client.agent import bearer
from conformance.client.http import Headers, ResponseStream
from conformance.client.response import NEEDS_RESULT, Response
from conformance.errors import FeatureAbsent, NotRun
from conformance.mocks.tools import MockToolServer
from conformance.protocol.json_values import Json, list_at, text_at
from conformance.protocol.mcp import CURRENT, SESSION_HEADER
from conformance.suite_run import SuiteRun
from conformance.target import Role, ServerName

_MOST_PAGES = 20


class McpClient:
    """An MCP client lists and calls the tools of the mock tool servers through the target."""

    def __init__(self, run: SuiteRun) -> None:
        if run.mcp is None:
            raise NotRun("if the target serves MCP, give mcp_url")
        run.dependencies.require("mcp")
        self._run, self.transport, self.url = run, run.mcp, run.mcp.url

    def server(self, name: ServerName = "tools") -> MockToolServer:
        mocks = self._run.target.mocks
        if mocks is None or name not in mocks.tool_servers:
            raise NotRun(f"put the suite's tool server `{name}` behind the target, and list it in `tool_servers`")
        self._run.dependencies.require(f"mock:{name}")
        return self._run.mocks.tools[name]

    def name_of(self, tool: str, server: ServerName = "tools") -> str:
        """Return the name under which the target offers a mock server's tool."""
        own = self.server(server).name
        return self._run.mocks.settings.tool_name.replace("{server}", own).replace("{tool}", tool)

    def post(self, body: Json, role: Role, headers: Headers) -> Response:
        return self.transport.post(body, {**bearer(self._run.token(role)), **headers})

    def request(
        self, method: str, role: Role = "first", headers: Headers | None = None, capability: str = "", **params: Any
    ) -> Response:
        """Send an MCP request. `capability` names a client capability to declare."""
        return self.transport.send(method, params, {**bearer(self._run.token(role)), **(headers or {})}, capability)

    def open(self, method: str, role: Role, **params: Any) -> AbstractContextManager[ResponseStream]:
        """Send an MCP request whose response is a stream of notifications that stays open."""
        request = self.transport.request(method, params, bearer(self._run.token(role)))
        request.extensions[NEEDS_RESULT] = False
        return self._run.http.open(request)

    def offer(self, role: Role = "first") -> Response:
        """Ask for the target's capabilities and instructions, which come with the handshake in the older revisions."""
        if self.transport.revision == CURRENT:
            return self.request("server/discover", role)
        headers = bearer(self._run.token(role))
        handshake, session = self.transport.open_session(lambda: headers)
        if session[SESSION_HEADER]:
            self.transport.post(None, session | headers, method="DELETE")
        return handshake

    def require_revision(self, oldest: str, feature: str) -> None:
        """Raise FeatureAbsent if the target has shown that it speaks only revisions without this feature."""
        if self.transport.predates(oldest):
            raise FeatureAbsent(f"the target speaks MCP {self.transport.revision}, which has no {feature}")

    def require_rules_for(self, kind: str) -> None:
        """Raise FeatureAbsent if the target cannot be told to forbid `wipe` of this kind."""
        if kind not in self._run.mocks.settings.rules_for:
            raise FeatureAbsent(f"the target has no rules for single {kind}, as `rules_for` says")

    def expect_private(self, page: Response) -> None:
        """Expect a list to be marked as private, if its revision has such a mark."""
        if not self.transport.predates(CURRENT):
            scope = page.result.get("cacheScope")
            self._run.expect(scope == "private", "the list is private", found=scope)

    def call(self, tool: str, arguments: Json | None = None, server: ServerName = "tools", **more: Any) -> Response:
        return self.request("tools/call", name=self.name_of(tool, server), arguments=arguments or {}, **more)

    def working_call(self, tool: str, arguments: Json | None = None, server: ServerName = "tools") -> Response:
        """Expect a call to succeed. Raise NotRun if the target offers that tool under another name."""
        run, name = self._run, self.name_of(tool, server)
        response = run.poll(lambda: self.call(tool, arguments, server), run.timeout("tool_refresh_seconds"))
        listed = [] if response.ok else [text_at(each, "name") for each in self.listing()[1]]
        if name not in listed and (other := next((each for each in listed if each.endswith(tool)), None)):
            raise NotRun(f"the target lists `{other}`, and not `{name}`: set tool_name under [mocks]")
        return run.accepted(response, f"`{tool}` with {arguments}" if arguments else f"a call of `{tool}`")

    def listing(self, role: Role = "first") -> tuple[Response, list[Json]]:
        """Return the response with the first page, and the tools of all pages."""
        first = page = self.request("tools/list", role)
        tools = list_at(page.result, "tools")
        for _ in range(_MOST_PAGES):
            if not (cursor := text_at(page.result, "nextCursor")):
                break
            page = self.request("tools/list", role, cursor=cursor)
            tools = [*tools, *list_at(page.result, "tools")]
        return first, tools
