"""`init`: creates a home."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.config.home import SETTINGS_FILE
from a2a_gateway.config.keyring import read_keyring
from a2a_gateway.config.settings import DEFAULT_PORT
from a2a_gateway.local_admin.new_home import create_home


def command(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = DEFAULT_PORT,
    json: Json = False,
) -> None:
    """No existing file is ever overwritten."""
    home = home_of(context)
    create_home(home, port)
    url, card_key = home.read_settings().public_url, read_keyring(home).signing["card"].private[0].kid
    if json:
        output.show_json({"home": str(home.root), "url": url, "card_kid": card_key})
        return
    output.show(f"Made a gateway home in {home.root}\n")
    output.show_fields(
        {
            f"  {SETTINGS_FILE}": f"it will serve {url}",
            "  policy/": "admins administer, anyone reads public cards, nothing else is allowed",
            "  keys/": f"private keys; cards will be signed by {card_key}",
            "  data/": "an empty store",
        }
    )
    where = "" if home.root == Path.cwd() else f" -C {shlex.quote(str(home.root))}"
    output.show(f"\nNext: a2a-gateway{where} serve")
