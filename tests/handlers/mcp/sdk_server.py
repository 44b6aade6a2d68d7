"""A server of the official SDK. As a program it is on stdio, and with "legacy" it refuses the modern revision."""

import asyncio
import json
import os
import sys
from typing import Annotated

from mcp import MCPError
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel


class Colour(BaseModel):
    name: str


def a_colour() -> Elicit[Colour]:
    return Elicit("Which colour?", Colour)


def a_word() -> Sample:
    return Sample([SamplingMessage(role="user", content=TextContent(type="text", text="A word"))], max_tokens=5)


def the_roots() -> ListRoots:
    return ListRoots()


async def without_discovery(context, call_next):
    if context.method == "server/discover":
        raise MCPError(-32601, "Method not found")
    return await call_next(context)


async def missing_first_probe(context, call_next, probes=[]):  # noqa: B006
    if context.method == "server/discover" and not probes:
        probes.append(context)
        await asyncio.sleep(60)
    return await call_next(context)


def build(middleware):
    server = MCPServer("sample", log_level="ERROR", middleware=middleware)
    server.lingering = 0

    @server.tool()
    async def add(a: int, b: int, context: Context) -> int:
        """Add two numbers."""
        await context.report_progress(1, 2, "halfway")
        return a + b

    @server.tool()
    def paint(
        colour: Annotated[Colour, Resolve(a_colour)],
        word: Annotated[CreateMessageResult, Resolve(a_word)],
        roots: Annotated[ListRootsResult, Resolve(the_roots)],
    ) -> str:
        return f"{colour.name} {word.content.text} {roots.roots[0].uri}"

    @server.tool()
    def surroundings() -> dict[str, str]:
        return dict(os.environ) | {"pid": str(os.getpid())}

    @server.tool()
    async def roots_on_the_side(context: Context) -> str:
        return str((await context.session.list_roots()).roots[0].uri)

    @server.tool()
    def session(context: Context) -> str:
        return context.request_context.request.headers.get("mcp-session-id", "")

    @server.tool()
    async def linger() -> None:
        server.lingering += 1
        try:
            await asyncio.sleep(60)
        finally:
            server.lingering -= 1

    @server.tool()
    def leave() -> None:
        if __name__ == "__main__":
            os._exit(1)

    return server


if __name__ == "__main__":
    if "legacy" in sys.argv:  # On stdio the SDK keeps to the revision of the first request that it sees.
        probe = json.loads(open(0, "rb", buffering=0, closefd=False).readline())  # noqa: SIM115
        print(json.dumps({"jsonrpc": "2.0", "id": probe["id"], "error": {"code": -32601, "message": "?"}}), flush=True)
    build([missing_first_probe] if "slow" in sys.argv else []).run()
