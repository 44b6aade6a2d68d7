"""`policy who-can` and `policy what-can`, which list permissions."""

from functools import partial
from typing import Annotated

import typer

from a2a_gateway.analysis import permissions
from a2a_gateway.analysis.progress import DEFAULT_SECONDS
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of, non_empty
from a2a_gateway.cli.policy.printing import show_access
from a2a_gateway.cli.policy.progress import TimeLimit, analyse_here, analyse_in_gateway
from a2a_gateway.cli.policy.sources import WHO_HELP, Draft, is_running, offline_revision


def who_can(
    context: typer.Context,
    words: Annotated[list[str], typer.Argument(metavar="[ACTION] RESOURCE")],
    action: Annotated[str | None, typer.Option(help="Only this action.")] = None,
    draft: Draft = None,
    time_limit: TimeLimit = DEFAULT_SECONDS,
    json: Json = False,
) -> None:
    """List who may use an agent, a tool, a tool server, collection:NAME, the store or the gateway."""
    if len(words) > (1 if action else 2):
        raise typer.BadParameter("give one resource, and at most one action")
    resource, action = words[-1], words[0] if len(words) == 2 else action
    home = home_of(context)
    if draft is None and is_running(home):
        arguments = non_empty({"resource": resource, "action": action})
        report = analyse_in_gateway(home, "GET", "policy/who-can", arguments, time_limit)
    else:
        report = analyse_here(partial(permissions.who_can, offline_revision(home, draft), resource, action), time_limit)
    output.show_json(report) if json else show_access(report["access"], report["not_varied"], "Nobody can.")


def what_can(
    context: typer.Context,
    principal: Annotated[str, typer.Argument(metavar="WHO", help=WHO_HELP)],
    draft: Draft = None,
    time_limit: TimeLimit = DEFAULT_SECONDS,
    json: Json = False,
) -> None:
    """List what a caller may do."""
    home = home_of(context)
    if draft is None and is_running(home):
        report = analyse_in_gateway(home, "GET", "policy/what-can", {"principal": principal}, time_limit)
    else:
        report = analyse_here(partial(permissions.what_can, offline_revision(home, draft), principal), time_limit)
    output.show_json(report) if json else show_access(report["access"], report["not_varied"], "It can do nothing.")
