"""The options for how the gateway logs in to an agent or a tool server."""

import sys
from itertools import cycle, takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway.cli._shared.options import non_empty, stored_path
from a2a_gateway.config.home import Home


def _login(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Logging in to it, if not by the minted token")


Header = Annotated[
    list[str] | None,
    _login("NAME[:PREFIX]", "Send the secret in this header: Authorization:Bearer. Repeatable, each with its secret."),
]
TokenUrl = Annotated[str | None, _login("URL", "Get an OAuth token here, with the secret.")]
ClientId = Annotated[str | None, _login("ID", "The gateway's client id there.")]
Scope = Annotated[list[str] | None, _login("SCOPES", "The scopes to ask for there.")]
SecretEnv = Annotated[list[str] | None, _login("VARIABLE", "The secret is in the gateway's environment.")]
SecretFile = Annotated[list[Path] | None, _login("FILE", "The secret is in this file.")]
CaFile = Annotated[Path | None, _login("FILE", "Trust only these PEM certificates for it.")]
CertFile = Annotated[Path | None, _login("FILE", "Show it this PEM chain (mutual TLS).")]
KeyFile = Annotated[Path | None, _login("FILE", "That chain's key.")]


def auth_settings(
    home: Home,
    headers: list[str] | None,
    token_url: str | None,
    client_id: str | None,
    scopes: list[str] | None,
    secret_envs: list[str] | None,
    secret_files: list[Path] | None,
    ca_file: Path | None,
    cert_file: Path | None,
    key_file: Path | None,
) -> dict[str, Any]:
    secrets = _secrets_in_order(home, secret_envs or [], secret_files or [])
    if bool(headers or token_url) != bool(secrets) or bool(token_url) != bool(client_id or scopes):
        raise typer.BadParameter("--header, or --token-url with --client-id, goes with --secret-env or --secret-file")
    if len(secrets) > 1 and len(secrets) != len(headers or ()):
        raise typer.BadParameter("give one --secret-env or --secret-file, or one for each --header")
    logins = [_header_login(header) | secret for header, secret in zip(headers or (), cycle(secrets))]
    oauth = {"token_url": token_url, "client_id": client_id, "parameters": scopes and {"scope": " ".join(scopes)}}
    return {
        "header": logins[0] if len(logins) == 1 else logins or None,
        "oauth": non_empty(oauth | secrets[0]) if token_url else None,
        "ca_file": stored_path(ca_file, home),
        "cert_file": stored_path(cert_file, home),
        "key_file": stored_path(key_file, home),
    }


def refuse_repeats(context: typer.Context) -> None:
    """The parser would keep the last value of an option that takes one, and drop the others in silence."""
    typed = _options_typed()
    for option in context.command.params:
        if not (option.multiple or getattr(option, "is_flag", True)) and sum(map(typed.count, option.opts)) > 1:
            raise typer.BadParameter("it takes one value, and was given twice", param_hint=option.opts[0])


def _header_login(header: str) -> dict[str, Any]:
    name, _, prefix = (part.strip() for part in header.partition(":"))
    return non_empty({"name": name, "prefix": prefix and f"{prefix} "})


def _secrets_in_order(home: Home, variables: list[str], files: list[Path]) -> list[dict[str, Any]]:
    sources: dict[str, list[dict[str, Any]]] = {
        "--secret-env": [{"env": name} for name in variables],
        "--secret-file": [{"file": stored_path(path, home)} for path in files],
    }
    return [sources[option].pop(0) for option in _options_typed() if sources.get(option)]


def _options_typed() -> list[str]:
    """In their order, which the parser does not keep from one option to another."""
    return [word.partition("=")[0] for word in takewhile(lambda word: word != "--", sys.argv)]
