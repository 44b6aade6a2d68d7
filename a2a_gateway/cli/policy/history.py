"""`policy history` and `policy unused`."""

from typing import Annotated

import typer

from a2a_gateway._lib.text import printable, to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import TIME_HELP, Json, home_of, parse_time

RevisionId = Annotated[str | None, typer.Argument(metavar="[REVISION]", help="Its id, or the start of it.")]


def history(
    context: typer.Context,
    revision: RevisionId = None,
    count: Annotated[int, typer.Option("-n", "--limit", min=1, max=200, help="How many revisions.")] = 20,
    json: Json = False,
) -> None:
    """List the revisions that have been in force, newest first, or show what one of them changed."""
    session = AdminClient(home_of(context))
    if revision:
        kept = session.admin("GET", "policy/revision", params={"id": revision})
        output.show_json(kept) if json else output.show("\n".join(printable(line, keep="\t") for line in kept["diff"]))
        return
    revisions = session.admin("GET", "policy/history", params={"limit": count})["revisions"]
    rows = [(r["id"], to_the_second(r["applied_at"]), r["by"] or r["source"], ", ".join(r["files"])) for r in revisions]
    output.show_json(revisions) if json else output.show_table(("REVISION", "APPLIED", "BY", "CHANGED"), rows)


def unused(
    context: typer.Context,
    since: Annotated[str, typer.Option(metavar="TIME", help=TIME_HELP)] = "30d",
    every: Annotated[bool, typer.Option("--all", help="List the rules that were used too, with their counts.")] = False,
    json: Json = False,
) -> None:
    """List the rules in force that decided no recorded call."""
    usage = AdminClient(home_of(context)).admin(
        "GET", "policy/usage", params={"since": parse_time(since, "since").isoformat()}
    )
    uses = [use for use in usage["rules"] if every or not use["uses"]]
    if json:
        output.show_json(usage | {"rules": uses})
        return
    rows = [
        (rule["name"], rule["effect"], f"{rule['file']}:{rule['line']}", use["uses"], last and to_the_second(last))
        for use in uses
        for rule, last in [(use["rule"], use["last_used"])]
    ]
    output.show_table(("RULE", "EFFECT", "PLACE", "USES", "LAST"), rows) if rows else output.show(
        "Every rule was used."
    )
    output.say(
        f"That is by {usage['decisions']:,} decisions since {to_the_second(usage['first_decision'] or usage['since'])}."
    )
    if any(use["rule"]["effect"] == "forbid" and not use["uses"] for use in uses):
        output.say("A forbid that nothing has met may still be what keeps it so.")
