import asyncio
import ssl
import sys
from pathlib import Path
from typing import Annotated

import httpx
import typer

from a2a_gateway.cli.options import home_of
from a2a_gateway.cli.session import ClientName, KeyFile, SecretFile, login_for
from a2a_gateway.client.auth import GatewayAuth
from a2a_gateway.client.bridge import Bridge
from a2a_gateway.identity.tokens import MCP_PATH


def command(
    context: typer.Context,
    client: ClientName,
    url: Annotated[str | None, typer.Option(help="The gateway's public URL. With it, no home is needed.")] = None,
    key: KeyFile = None,
    secret_file: SecretFile = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Trust only these PEM certificates for it."),
    ] = None,
) -> None:
    """It uses DPoP, and renews its tokens."""
    if "-" in (str(key), str(secret_file)):
        raise typer.BadParameter("stdin carries MCP here, so name a file")
    home = home_of(context)
    gateway = (url or home.read_settings().public_url).rstrip("/").removesuffix(MCP_PATH)
    credential = login_for(home, client, key, secret_file).credential
    try:
        auth = (
            GatewayAuth(gateway, client_id=client, secret=credential)
            if isinstance(credential, str)
            else GatewayAuth(gateway, client_id=client, key=credential)
        )
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None

    async def run() -> None:
        tls = ssl.create_default_context(cafile=ca_file) if ca_file else True
        is_encrypted = auth.gateway.startswith("https:")
        async with httpx.AsyncClient(
            auth=auth, verify=tls, timeout=httpx.Timeout(30, read=None), trust_env=is_encrypted
        ) as http:
            await Bridge(http, auth.gateway + MCP_PATH, sys.stdout.buffer).run(sys.stdin.buffer)

    asyncio.run(run())
