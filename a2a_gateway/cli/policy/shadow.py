"""`policy shadow`."""

import typer

from a2a_gateway._lib.text import to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.analysis.report_text import OUTCOMES
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.cli.policy.sources import Draft, files_in

command = typer.Typer()


@command.command()
def start(context: typer.Context, draft: Draft = None, json: Json = False) -> None:
    """Ask a draft about each call too, and record where it disagrees. It decides nothing."""
    home = home_of(context)
    started = AdminClient(home).admin("POST", "policy/shadow/start", json={"files": files_in(draft or home.root)})
    if json:
        output.show_json(started)
    else:
        output.show(f"Draft {started['draft']} runs in shadow. See `a2a-gateway policy shadow status`.")
    if (draft or home.root).resolve() == home.root.resolve():
        output.say(
            "warning: the draft is in the home's own files, which a restart, SIGHUP or `policy apply` puts in "
            "force. The gateway has its own copy now, so you can put the files back."
        )


@command.command()
def status(context: typer.Context, json: Json = False) -> None:
    """List the calls on which the draft has disagreed."""
    report = AdminClient(home_of(context)).admin("GET", "policy/shadow")
    if json:
        output.show_json(report)
    elif report["draft"] is None:
        output.show("No draft runs in shadow. Start one with `a2a-gateway policy shadow start --draft DIR`.")
    else:
        counts = f"{report['disagreed']:,} of {report['decisions']:,} decisions"
        output.show(f"Draft {report['draft']} has disagreed on {counts} since {to_the_second(report['since'])}.")
        rows = [
            (
                *(each["count"], OUTCOMES[each["in_force"]], OUTCOMES[each["would"]]),
                *(each[name] for name in ("principal", "action", "resource", "id")),
            )
            for each in report["disagreements"]
        ]
        if rows:
            output.show_table(("CALLS", "WAS", "WOULD BE", "WHO", "WHAT", "ON", "NEWEST"), rows)


@command.command()
def stop(context: typer.Context, json: Json = False) -> None:
    """End it. What it has recorded stays in the audit log."""
    stopped = AdminClient(home_of(context)).admin("POST", "policy/shadow/stop")
    output.show_json(stopped) if json else output.show(f"Draft {stopped['draft']} no longer runs in shadow.")
