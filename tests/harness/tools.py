"""A tool server that does as the test says, and MCP by hand."""

import contextlib
import inspect
import json

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from a2a_gateway.demo.agents import serving
from tests.harness.oauth import unique, without_none

MODERN = "2026-07-28"
LABEL = "a2a-gateway/origin"


def definition(name="echo", **fields):
    return {"name": name, "description": "Says it back.", "inputSchema": {"type": "object"}} | fields


def text_result(text="done", **fields):
    return {"content": [{"type": "text", "text": text}]} | fields


class ScriptedTools:
    def __init__(self):
        self.tools, self.calls, self.headers, self._running = [definition()], [], [], contextlib.ExitStack()
        self.script, self.discovery = lambda params: text_result(), {"supportedVersions": [MODERN]}

    def __enter__(self):
        self.url = self._running.enter_context(
            serving(lambda _: Starlette(routes=[Route("/", self._serve, methods=["POST"])]))
        )
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._running.close()

    def register(self, gateway, *options):
        self.name = unique("tools")
        gateway.cli("tool", "add", self.name, self.url, "--json", *options).json  # noqa: B018
        return self.name

    async def _serve(self, request):
        call = json.loads(await request.body())
        if call["method"] == "server/discover":
            result = self.discovery
        elif call["method"] == "tools/list":
            start = int(call["params"].get("cursor", 0))
            result = {
                "tools": self.tools[start : start + 700],
                "nextCursor": str(start + 700) if self.tools[start + 700 :] else None,
            }
        else:
            self.calls.append(call["params"])
            self.request_id = call["id"]
            self.headers.append(request.headers)
            result = self.script(call["params"])
            result = await result if inspect.isawaitable(result) else result
        if isinstance(result, Response):
            return result
        return JSONResponse(
            {"jsonrpc": "2.0", "id": call["id"]} | (result if "error" in result else {"result": result})
        )


def mcp(caller, method, headers=None, capabilities=None, path="/mcp", **params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
    }
    sent = {
        "Authorization": f"Bearer {caller.token}",
        "MCP-Protocol-Version": MODERN,
        "Mcp-Method": method,
        "Mcp-Name": params.get("name"),
    }
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params | {"_meta": meta | params.get("_meta", {})}}
    return caller.gateway.http.post(path, json=body, headers=without_none(sent | (headers or {})))


def call_tool(caller, name, arguments=None, **more):
    return mcp(caller, "tools/call", name=name, arguments=arguments or {}, **more)


def refusal_of(response):
    body = response.json()
    return (
        body["error"]["data"] if "error" in body else body["result"].get("_meta", {}).get("a2a-gateway/refusal", {})
    ).get("reason")


def listed(caller, path="/mcp"):
    page, names = {"nextCursor": ""}, []
    while "nextCursor" in page:
        page = mcp(caller, "tools/list", path=path, cursor=page["nextCursor"]).json()["result"]
        names += [tool["name"] for tool in page["tools"]]
    return names
