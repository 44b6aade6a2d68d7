"""Checking a tool's declared arguments against its server, before a mistake takes the server out of service."""

import asyncio
from dataclasses import replace

from a2a_gateway._lib.text import quoted
from a2a_gateway.config.home import Home
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.local_admin.tool_servers import tools_of
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.mcp.declared_arguments import mistyped_argument, undeclared_arguments


def check_declarations(revision: Revision, name: str, tool: str, home: Home) -> list[str]:
    """Return the tool's arguments that are not declared. Raises GatewayError if a declaration does not fit the tool."""
    server = revision.tool_servers[name]
    try:
        offered = asyncio.run(tools_of(server, home, home.read_settings(), revision.trust))
    except (Refusal, TimeoutError) as error:
        cause = error.cause if isinstance(error, Refusal) else "it timed out"
        hint = "To declare the arguments anyway, pass --offline."
        raise GatewayError(f"nothing was changed: the tools of {name} cannot be listed: {cause}\n{hint}") from None
    declared, by_name = server.entry.arguments[tool], {each.name: each for each in offered}
    entry = server.entry.model_copy(update={"arguments": {tool: declared}})
    if found := replace(server, entry=entry).unknown_declaration(by_name):
        raise GatewayError(f"nothing was changed: {name} does not offer {found[0]}.{found[1]}".rstrip("."))
    schema = by_name[tool].definition.get("inputSchema", {})
    if found := mistyped_argument(declared, schema):
        problem = f"{quoted(found[0])} has the type {found[1]} in the tool's schema"
        raise GatewayError(f"nothing was changed: {problem}, so no call would fit the kind {declared[found[0]].kind}")
    return undeclared_arguments(declared, schema)
