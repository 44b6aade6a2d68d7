"""`mcp`: bridges an MCP client on stdio to a gateway."""

import asyncio
import sys

import typer

from a2a_gateway.cli._shared.credentials import ClientName, KeyFile, SecretFile
from a2a_gateway.cli._shared.options import home_of
from a2a_gateway.cli._shared.remote import CaFile, GatewayUrl, remote_for
from a2a_gateway.client.mcp_bridge import McpStdioBridge
from a2a_gateway.identity.tokens import MCP_PATH


def command(
    context: typer.Context,
    client: ClientName,
    url: GatewayUrl = None,
    key: KeyFile = None,
    secret_file: SecretFile = None,
    ca_file: CaFile = None,
) -> None:
    """The server uses DPoP, and renews its tokens."""
    if "-" in (str(key), str(secret_file)):
        raise typer.BadParameter("stdin carries MCP here, so name a file")
    remote = remote_for(home_of(context), client, url, key, secret_file, ca_file)

    async def run() -> None:
        async with remote.http as http:
            await McpStdioBridge(http, remote.url + MCP_PATH, sys.stdout.buffer).run(sys.stdin.buffer)

    asyncio.run(run())
