from typing import Annotated

import typer

from a2a_gateway._lib.text import to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of, parse_duration

Target = Annotated[
    str,
    typer.Argument(
        metavar="KIND:NAME",
        help="client:NAME, user:ISSUER/SUB, group:NAME, agent:NAME, tools:NAME, key:ID or token:ID.",
    ),
]

command = typer.Typer()


@command.command()
def add(
    context: typer.Context,
    target: Target,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For admins and the audit log. Callers never see it.")],
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Let it lapse after 30m, 2h or 7d. Default: never.")
    ] = None,
    json: Json = False,
) -> None:
    """Refuse its calls from now on, and end its streams and push delivery within a second."""
    seconds = None if duration is None else parse_duration(duration, "--for")
    wanted = {"target": target, "reason": reason, "seconds": seconds}
    lock = AdminClient(home_of(context)).admin("POST", "locks/add", json=wanted)
    until = to_the_second(lock["until"]) if lock["until"] else "it is removed"
    output.show_json(lock) if json else output.show(f"Locked {target} until {until}.")


@command.command()
def remove(context: typer.Context, target: Target, json: Json = False) -> None:
    """Lift a lock. Tokens that have not expired work again."""
    removed = AdminClient(home_of(context)).admin("POST", "locks/remove", json={"target": target})
    output.show_json(removed) if json else output.show(f"Unlocked {target}.")


@command.command("list")
def list_locks(context: typer.Context, json: Json = False) -> None:
    """List the locks that hold."""
    locks = AdminClient(home_of(context)).admin("GET", "locks")["locks"]
    if json:
        output.show_json(locks)
    elif not locks:
        output.say("Nothing is locked.")
    else:
        output.show_table(
            ("TARGET", "SINCE", "UNTIL", "BY", "REASON"),
            [
                (
                    k["target"],
                    to_the_second(k["locked_at"]),
                    k["until"] and to_the_second(k["until"]),
                    k["locked_by"],
                    k["reason"],
                )
                for k in locks
            ],
        )
