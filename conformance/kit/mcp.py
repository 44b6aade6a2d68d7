"""The target's MCP endpoint, in revision 2026-07-28."""

from typing import Any

from conformance.kit.answer import Answer, Json, list_at, text_at
from conformance.kit.endpoint import bearer
from conformance.kit.run import Run
from conformance.kit.web import Headers, build
from conformance.kit.wires import envelope
from conformance.mocks.tools import REVISION, MockTools
from conformance.outcomes import NotRun
from conformance.target import Role, ServerName

_META = "io.modelcontextprotocol/"
_MOST_PAGES = 20


class Mcp:
    def __init__(self, run: Run) -> None:
        if run.target.mcp_url is None:
            raise NotRun("if the target serves MCP, give mcp_url")
        self._run, self.url = run, run.target.mcp_url

    def server(self, name: ServerName = "tools") -> MockTools:
        mocks = self._run.target.mocks
        if mocks is None or name not in mocks.tool_servers:
            raise NotRun(f"put the suite's tool server `{name}` behind the target, and list it in `tool_servers`")
        return self._run.stage.tools[name]

    def name_of(self, tool: str, server: ServerName = "tools") -> str:
        own = self.server(server).name
        return self._run.stage.settings.tool_name.replace("{server}", own).replace("{tool}", tool)

    def post(self, body: Json, role: Role, headers: Headers) -> Answer:
        own = {"Accept": "application/json, text/event-stream", **bearer(self._run.token(role))}
        return self._run.web.send(build("POST", self.url, {**own, **headers}, json=body))

    def ask(
        self, method: str, role: Role = "first", headers: Headers | None = None, able: str = "", **params: Any
    ) -> Answer:
        """`able` is a capability that the caller declares."""
        meta = {
            f"{_META}protocolVersion": REVISION,
            f"{_META}clientInfo": {"name": "a2a-conformance", "version": "1"},
            f"{_META}clientCapabilities": {able: {}} if able else {},
        }
        own = {"MCP-Protocol-Version": REVISION, "Mcp-Method": method, "Mcp-Name": params.get("name")}
        return self.post(envelope(method, params | {"_meta": meta}), role, {**own, **(headers or {})})

    def call(self, tool: str, arguments: Json | None = None, server: ServerName = "tools", **more: Any) -> Answer:
        return self.ask("tools/call", name=self.name_of(tool, server), arguments=arguments or {}, **more)

    def listing(self, role: Role = "first") -> tuple[Answer, list[Json]]:
        """The first page, and the tools of all."""
        first = page = self.ask("tools/list", role)
        tools = list_at(page.result, "tools")
        for _ in range(_MOST_PAGES):
            if not (cursor := text_at(page.result, "nextCursor")):
                break
            page = self.ask("tools/list", role, cursor=cursor)
            tools = [*tools, *list_at(page.result, "tools")]
        return first, tools
