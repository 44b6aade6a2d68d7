"""`console`: prints a one-time link to the admin console."""

import webbrowser
from typing import Annotated

import typer

from a2a_gateway._lib.text import to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of


def command(
    context: typer.Context,
    open_it: Annotated[
        bool, typer.Option("--open", help="Open the link in your browser. Other users of this machine may see it then.")
    ] = False,
    json: Json = False,
) -> None:
    link = AdminClient(home_of(context)).call("POST", "console/link")
    output.show_result(link, link["url"], json)
    output.say(f"Whoever opens it first is admin. It expires at {to_the_second(link['expires_at'])}.")
    if open_it and not webbrowser.open(link["url"]):
        output.say("warning: no browser could be started.")
