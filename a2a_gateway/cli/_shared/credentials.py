"""The options that choose the client that a command authenticates as."""

import os
from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway.admin_client import CallerCredential, admin_credential
from a2a_gateway.cli._shared.input_files import read_private_key_file, read_required_text
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import ADMIN_CLIENT, SECRET_VARIABLE

CLIENT_HELP = f"Authenticate as this client, with --key, --secret-file or ${SECRET_VARIABLE}."

ClientName = Annotated[str, typer.Option("--client", metavar="NAME", help=CLIENT_HELP)]
KeyFile = Annotated[Path | None, typer.Option("--key", metavar="FILE", help="The client's private key.")]
SecretFile = Annotated[
    Path | None, typer.Option("--secret-file", metavar="FILE", help="A file with the client's secret; - for stdin.")
]


def read_credential(home: Home, client: str, key: Path | None, secret_file: Path | None) -> CallerCredential:
    """Reads the credential that the options name.

    A secret is never an argument, because other users and the shell's history would see it.
    """
    if key and secret_file:
        raise typer.BadParameter("give --key or --secret-file, not both")
    if key:
        return CallerCredential(client, read_private_key_file(key))
    if secret_file:
        return CallerCredential(client, read_required_text(secret_file).strip())
    if client == ADMIN_CLIENT:
        return admin_credential(home)
    if secret := os.environ.get(SECRET_VARIABLE, "").strip():
        return CallerCredential(client, secret)
    message = f"give its credential with --key, --secret-file or ${SECRET_VARIABLE}"
    raise typer.BadParameter(message, param_hint="--client")
