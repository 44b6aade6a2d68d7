"""`clock`: resolves a step of the system's clock."""

import asyncio

import typer

from a2a_gateway._lib.text import format_duration, to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.local_admin.clock_correction import correct_clock

command = typer.Typer()


@command.command()
def accept(context: typer.Context, json: Json = False) -> None:
    """Accept a large step forward of the system's clock. Retention then drops what has expired by the new time."""
    status = AdminClient(home_of(context)).call("POST", "clock/accept")
    text = f"The gateway's clock says {to_the_second(status['time'])}, and retention goes by it."
    output.show_result(status, text, json)


@command.command()
def correct(context: typer.Context, json: Json = False) -> None:
    """Set the gateway's clock back to the system's. It ends every access token. The gateway must be stopped."""
    done = asyncio.run(correct_clock(home_of(context)))
    text = (
        f"The gateway's clock is set back by {format_duration(done['seconds'])}, to {to_the_second(done['to'])}. "
        "What had expired stays expired, and earlier access tokens are void."
    )
    output.show_result(done, text, json)
