"""The options that connect a command to a gateway's public URL as a client, which needs no home."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import httpx
import typer

from a2a_gateway.cli._shared.credentials import read_credential
from a2a_gateway.client.auth import GatewayAuth
from a2a_gateway.config.home import Home
from a2a_gateway.config.tls_files import client_context
from a2a_gateway.identity.tokens import MCP_PATH, is_mcp_path

GatewayUrl = Annotated[str | None, typer.Option("--url", help="The gateway's public URL. With it, no home is needed.")]
CaFile = Annotated[
    Path | None,
    typer.Option("--ca-file", metavar="FILE", exists=True, dir_okay=False, help="Trust only these PEM certificates."),
]


@dataclass(frozen=True)
class GatewayConnection:
    """A gateway's public URL, with an HTTP client that authenticates to it."""

    url: str
    http: httpx.AsyncClient
    """The client gets and renews its tokens. Use it in `async with`."""
    mcp_path: str


def remote_for(
    home: Home, client: str, url: str | None, key: Path | None, secret_file: Path | None, ca_file: Path | None
) -> GatewayConnection:
    gateway, mcp_path = _split_mcp_path(url.rstrip("/")) if url else (home.read_settings().public_url, MCP_PATH)
    credential = read_credential(home, client, key, secret_file).credential
    try:
        auth = (
            GatewayAuth(gateway, client_id=client, secret=credential)
            if isinstance(credential, str)
            else GatewayAuth(gateway, client_id=client, key=credential)
        )
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None
    tls = client_context(ca_file) if ca_file else True
    is_encrypted = auth.gateway.startswith("https:")  # Plain HTTP is on loopback, and no proxy may see the secret.
    http = httpx.AsyncClient(auth=auth, verify=tls, timeout=httpx.Timeout(30, read=None), trust_env=is_encrypted)
    return GatewayConnection(auth.gateway, http, mcp_path)


def _split_mcp_path(url: str) -> tuple[str, str]:
    """Return the gateway's URL, and the path of the MCP endpoint that the given URL names."""
    _, found, after = urlsplit(url).path.partition(MCP_PATH + "/")
    path = found + after if found else MCP_PATH
    return (url.removesuffix(path), path) if is_mcp_path(path) else (url, MCP_PATH)
