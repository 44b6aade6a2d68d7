"""Checking a tool's declared arguments against its server, before a mistake takes the server out of service."""

import asyncio
from dataclasses import replace

from a2a_gateway.config.home import Home
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.local_admin.tool_servers import tools_of
from a2a_gateway.revision.revision import Revision


def check_declarations(revision: Revision, name: str, tool: str, home: Home) -> None:
    """Raises GatewayError unless the server has this tool, with each argument that the revision declares for it."""
    server = revision.tool_servers[name]
    try:
        offered = asyncio.run(tools_of(server, home, home.read_settings(), revision.trust))
    except (Refusal, TimeoutError) as error:
        cause = error.cause if isinstance(error, Refusal) else "it timed out"
        hint = "To declare the arguments anyway, pass --offline."
        raise GatewayError(f"nothing was changed: the tools of {name} cannot be listed: {cause}\n{hint}") from None
    entry = server.entry.model_copy(update={"arguments": {tool: server.entry.arguments[tool]}})
    if found := replace(server, entry=entry).unknown_declaration({each.name: each for each in offered}):
        raise GatewayError(f"nothing was changed: {name} does not offer {found[0]}.{found[1]}".rstrip("."))
