import webbrowser
from typing import Annotated

import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import Json, home_of
from a2a_gateway.cli.session import Session


def command(
    context: typer.Context,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Sign in as this user, and not as `admin`.")] = None,
    open_it: Annotated[
        bool, typer.Option("--open", help="Hand the link to your browser. Other users of this machine may see it then.")
    ] = False,
    json: Json = False,
) -> None:
    session = Session(home_of(context))
    if user:
        link = session.admin("POST", "users/link", json={"name": user, "console": True})
    else:
        link = session.admin("POST", "console/link")
    output.show_json(link) if json else output.show(link["url"])
    output.say(f"Whoever opens it first is {user or 'admin'}. It expires at {link['expires_at'][:19]}Z.")
    if open_it and not webbrowser.open(link["url"]):
        output.say("warning: no browser could be started.")
