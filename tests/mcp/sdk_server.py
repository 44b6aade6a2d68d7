"""A server built with the official SDK. Run as a program it is on stdio; with "legacy" it refuses the modern revision."""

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


def build(is_legacy):
    server = MCPServer("sample", log_level="ERROR", middleware=[without_discovery] if is_legacy else [])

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

    return server


if __name__ == "__main__":
    build("legacy" in sys.argv).run()
