"""`mcp`: bridges an MCP client on stdio to a gateway."""

import asyncio
import sys
from typing import Annotated

import typer

from a2a_gateway.cli._shared.credentials import ClientName, KeyFile, SecretFile
from a2a_gateway.cli._shared.options import home_of
from a2a_gateway.cli._shared.remote import CaFile, GatewayUrl, remote_for
from a2a_gateway.client.mcp_bridge import McpStdioBridge
from a2a_gateway.identity.tokens import MCP_PATH, is_mcp_path


def command(
    context: typer.Context,
    client: ClientName,
    url: GatewayUrl = None,
    endpoint: Annotated[
        str | None, typer.Option("--endpoint", metavar="NAME", help="Serve only this server or tool set, or `_search`.")
    ] = None,
    key: KeyFile = None,
    secret_file: SecretFile = None,
    ca_file: CaFile = None,
) -> None:
    """The server uses DPoP, and renews its tokens."""
    if "-" in (str(key), str(secret_file)):
        raise typer.BadParameter("stdin carries MCP here, so name a file")
    remote = remote_for(home_of(context), client, url, key, secret_file, ca_file)
    path = remote.mcp_path if endpoint is None else f"{MCP_PATH}/{endpoint}"
    if not is_mcp_path(path):
        raise typer.BadParameter("not the name of a server or a tool set, or _search", param_hint="--endpoint")
    if remote.mcp_path not in (MCP_PATH, path):
        raise typer.BadParameter("--url names another endpoint", param_hint="--endpoint")

    async def run() -> None:
        async with remote.http as http:
            await McpStdioBridge(http, remote.url + path, sys.stdout.buffer).run(sys.stdin.buffer)

    asyncio.run(run())
