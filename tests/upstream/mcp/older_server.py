"""A server with a handshake that misbehaves as a test says, and the gateway's own client in process."""

import asyncio
import contextlib
import json
import sys
from functools import partial
from pathlib import Path
from subprocess import PIPE

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.demo.agents import serving
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import McpClient
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.registry import client_for
from a2a_gateway.upstream.mcp.stdio_transport import McpStdioTransport
from tests.harness.tools import definition, text_result


def answer(call, status=200, **members):
    return JSONResponse({"jsonrpc": "2.0", "id": call.get("id")} | members, status)


def events(text):
    return Response(text, media_type="text/event-stream")


class OlderServer:
    """`on[METHOD]` and `on["GET"]` take the message and the request, and return a result or a response."""

    def reset(self):
        self.seen, self.sessions, self.lost, self.tools = [], [], partial(answer, status=404), [definition()]
        self.before = lambda request: None
        self.on = {
            "GET": lambda *_: Response(status_code=405),
            "server/discover": lambda call, _: answer(call, error={"code": -32601, "message": "?"}),
            "initialize": lambda call, _: {
                "protocolVersion": call["params"]["protocolVersion"],
                "capabilities": {"tools": {}, "tasks": {}},
            },
            "tools/list": lambda *_: {"tools": self.tools},
            "tools/call": lambda *_: text_result(),
        }
        return self

    def calls(self, method="tools/call"):
        return [call for call in self.seen if call["method"] == method]

    @contextlib.contextmanager
    def running(self):
        with serving(lambda _: Starlette(routes=[Route("/mcp/", self._serve, methods=["GET", "POST"])])) as url:
            self.url = f"{url}mcp/"
            yield self

    async def _serve(self, request):
        if early := self.before(request):
            return early
        call = json.loads(await request.body() or '{"method": "GET"}')
        is_opening = call["method"] in ("initialize", "server/discover", "GET")
        if not is_opening and request.headers.get("mcp-session-id") not in self.sessions:
            return self.lost(call)
        self.seen.append(call)
        reply = self.on.get(call["method"], lambda *_: {})(call, request)
        reply = reply if isinstance(reply, Response) else answer(call, result=reply)
        if call["method"] == "initialize":
            self.sessions.append(new_uid())
            reply.headers["mcp-session-id"] = self.sessions[-1]
        return reply


def a_caller(**fields):
    return ToolCaller("caller", lambda: "the-minted-token", **fields)


@contextlib.asynccontextmanager
async def connected(where, limits=None, **settings):
    """`where` is a URL, or the arguments of Python."""
    limits = Limits(**limits or {})
    async with HttpClient(limits, None) as session:
        if isinstance(where, str):
            entry = ToolServerEntry(uid=new_uid(), url=where, **settings)
            client = client_for(RegisteredToolServer("t", entry), Path(), session, None, limits)
        else:
            pipes = {"stdin": PIPE, "stdout": PIPE, "start_new_session": True}
            start = partial(asyncio.create_subprocess_exec, sys.executable, *where, **pipes)
            client = McpClient(ToolServerEntry.model_construct(**settings), McpStdioTransport(start, limits), limits)
        try:
            async with asyncio.timeout(30):
                yield client
        finally:
            await client.close()


async def steps_of(client, name="echo", caller=None):
    return [step async for step in client.call(caller or a_caller(), "t", name, {}, {})]
