"""`taint`: lists and clears taints."""

from typing import Annotated

import typer

from a2a_gateway._lib.text import to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of

command = typer.Typer()


@command.command("list")
def list_taints(context: typer.Context, json: Json = False) -> None:
    """List who is tainted, by which source, and in which call."""
    taints = AdminClient(home_of(context)).call("GET", "taints")["taints"]
    rows = ((t["principal"], t["source"], to_the_second(t["until"]), t["decision_id"]) for t in taints)
    output.show_list(taints, ("PRINCIPAL", "SOURCE", "UNTIL", "DECISION"), rows, json, "Nobody is tainted.")


@command.command()
def clear(
    context: typer.Context,
    principal: Annotated[str, typer.Argument(help="A client's name, or a user's ISSUER/SUBJECT.")],
    json: Json = False,
) -> None:
    """Clear a taint, once you know that the content is no longer in the context of the caller's model."""
    cleared = AdminClient(home_of(context)).call("POST", "taints/clear", json={"principal": principal})
    output.show_result(cleared, f"{cleared['principal']} is no longer tainted.", json)
