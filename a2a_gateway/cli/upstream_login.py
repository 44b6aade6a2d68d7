"""The options for how the gateway logs in to an agent or a tool server."""

from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway.cli.options import as_stored, given
from a2a_gateway.config.home import Home


def _login(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Logging in to it, if not by the minted token")


Header = Annotated[str | None, _login("NAME[:PREFIX]", "Send the secret in this header: Authorization:Bearer")]
TokenUrl = Annotated[str | None, _login("URL", "Get an OAuth token here, with the secret.")]
ClientId = Annotated[str | None, _login("ID", "The gateway's client id there.")]
Scope = Annotated[str | None, _login("SCOPES", "The scopes to ask for there.")]
SecretEnv = Annotated[str | None, _login("VARIABLE", "The secret is in the gateway's environment.")]
SecretFile = Annotated[Path | None, _login("FILE", "The secret is in this file.")]
CaFile = Annotated[Path | None, _login("FILE", "Trust only these PEM certificates for it.")]
CertFile = Annotated[Path | None, _login("FILE", "Show it this PEM chain (mutual TLS).")]
KeyFile = Annotated[Path | None, _login("FILE", "That chain's key.")]


def login_members(
    home: Home,
    header: str | None,
    token_url: str | None,
    client_id: str | None,
    scope: str | None,
    secret_env: str | None,
    secret_file: Path | None,
    ca_file: Path | None,
    cert_file: Path | None,
    key_file: Path | None,
) -> dict[str, Any]:
    if bool(header or token_url) != bool(secret_env or secret_file) or bool(token_url) != bool(client_id or scope):
        raise typer.BadParameter("--header, or --token-url with --client-id, goes with --secret-env or --secret-file")
    secret = {"env": secret_env, "file": as_stored(secret_file, home)}
    header_name, _, prefix = (part.strip() for part in (header or "").partition(":"))
    oauth = {"token_url": token_url, "client_id": client_id, "parameters": scope and {"scope": scope}}
    return {
        "header": given({"name": header_name, "prefix": prefix and f"{prefix} "} | secret) if header else None,
        "oauth": given(oauth | secret) if token_url else None,
        "ca_file": as_stored(ca_file, home),
        "cert_file": as_stored(cert_file, home),
        "key_file": as_stored(key_file, home),
    }
