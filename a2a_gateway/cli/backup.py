"""`backup`: copies a running gateway's home."""

from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.local_admin.backup import back_up


def command(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder outside the home.")],
    json: Json = False,
) -> None:
    """The copy is a home that `store restore` makes ready to serve. Protect it as you do the original."""
    target = folder.resolve()
    snapshot = back_up(home_of(context), folder, output.say)
    if json:
        output.show_json({"folder": str(target), "snapshot": snapshot})
    else:
        output.show(f"Backed up to {target}, private keys included.")
        output.show("To use it, copy it to a new home and run `a2a-gateway store restore` there.")
