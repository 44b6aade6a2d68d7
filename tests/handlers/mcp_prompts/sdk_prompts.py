"""A server of the official SDK with prompts, a template and no tools. As a program it is on stdio."""

from mcp.server.mcpserver import MCPServer
from mcp.types import Completion

INSTRUCTIONS = "Review before you merge."


def build(middleware):
    server = MCPServer("reviews", instructions=INSTRUCTIONS, log_level="ERROR", middleware=middleware)

    @server.prompt()
    def review(language: str) -> str:
        """Review some code."""
        return f"Review this {language}."

    @server.resource("guides://{language}")
    def guide(language: str) -> str:
        return language

    @server.completion()
    async def languages(ref, argument, context):
        return Completion(values=[each for each in ("python", "perl", "rust") if each.startswith(argument.value)])

    return server


if __name__ == "__main__":
    build([]).run()
