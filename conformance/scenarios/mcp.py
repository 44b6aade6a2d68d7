"""The MCP client calls the target's MCP endpoint, in revision 2026-07-28."""

from contextlib import AbstractContextManager
from typing import Any

import httpx

from conformance.client.agent import bearer
from conformance.client.http import Headers, ResponseStream, build_request
from conformance.client.response import Response
from conformance.errors import NotRun
from conformance.mocks.tools import MockToolServer
from conformance.protocol.bindings import rpc_request
from conformance.protocol.json_values import Json, list_at, text_at
from conformance.protocol.mcp import CURRENT
from conformance.suite_run import SuiteRun
from conformance.target import Role, ServerName

_META = "io.modelcontextprotocol/"
_MOST_PAGES = 20


class McpClient:
    """An MCP client lists and calls the tools of the mock tool servers through the target."""

    def __init__(self, run: SuiteRun) -> None:
        if run.target.mcp_url is None:
            raise NotRun("if the target serves MCP, give mcp_url")
        run.dependencies.require("mcp")
        self._run, self.url = run, run.target.mcp_url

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
        return self._run.http.send(self._posting(body, role, headers))

    def request(
        self, method: str, role: Role = "first", headers: Headers | None = None, capability: str = "", **params: Any
    ) -> Response:
        """Send an MCP request. `capability` names a client capability to declare."""
        return self._run.http.send(self._requesting(method, role, headers, capability, params))

    def open(self, method: str, role: Role, **params: Any) -> AbstractContextManager[ResponseStream]:
        """Send an MCP request whose response is a stream that stays open."""
        return self._run.http.open(self._requesting(method, role, None, "", params))

    def _posting(self, body: Json, role: Role, headers: Headers) -> httpx.Request:
        own = {"Accept": "application/json, text/event-stream", **bearer(self._run.token(role))}
        return build_request("POST", self.url, {**own, **headers}, json=body)

    def _requesting(
        self, method: str, role: Role, headers: Headers | None, capability: str, params: Json
    ) -> httpx.Request:
        meta = {
            f"{_META}protocolVersion": CURRENT,
            f"{_META}clientInfo": {"name": "a2a-conformance", "version": "1"},
            f"{_META}clientCapabilities": {capability: {}} if capability else {},
        }
        own = {"MCP-Protocol-Version": CURRENT, "Mcp-Method": method, "Mcp-Name": params.get("name")}
        return self._posting(rpc_request(method, params | {"_meta": meta}), role, {**own, **(headers or {})})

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
