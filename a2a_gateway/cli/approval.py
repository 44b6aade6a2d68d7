from typing import Annotated, Any

import typer

from a2a_gateway._lib.text import escape_invisible, to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of

Id = Annotated[str, typer.Argument(metavar="ID", help="From `approval list`, or the refusal's approvalId.")]

command = typer.Typer()


@command.command("list")
def list_approvals(context: typer.Context, json: Json = False) -> None:
    """List the approvals that are waiting, granted and not yet used, or denied."""
    approvals = AdminClient(home_of(context)).admin("GET", "approvals")["approvals"]
    if json:
        output.show_json(approvals)
    elif not approvals:
        output.say("Nothing is waiting for approval.")
    else:
        rows = [
            (a["id"], a["state"], a["principal"], a["action"], a["resource"], to_the_second(a["expires_at"]), *_call(a))
            for a in approvals
        ]
        output.show_table(("ID", "STATE", "PRINCIPAL", "ACTION", "RESOURCE", "UNTIL", "BYTES", "CALL"), rows)


def _call(approval: dict[str, Any]) -> tuple[int | None, str]:
    missing = "(not grantable until its caller repeats it)" if approval["state"] == "pending" else "(not kept)"
    return approval["content_bytes"], escape_invisible(approval["excerpt"] or missing)


@command.command()
def show(context: typer.Context, approval_id: Id, json: Json = False) -> None:
    """Show the call that is asked for. Its content is the caller's, who may have been misled."""
    approval = AdminClient(home_of(context)).admin("GET", "approvals/show", params={"id": approval_id})
    if json:
        output.show_json(approval)
        return
    through, content = ", ".join(approval["through"]), approval["content"]
    output.show_fields(approval | {"through": through, "content": content and escape_invisible(content)})
    if content is None and approval["state"] == "pending":
        output.say("Its content is no longer in memory, so it cannot be granted until its caller repeats the call.")


@command.command()
def grant(context: typer.Context, approval_id: Id, json: Json = False) -> None:
    """Let the caller make that very call, once."""
    approval = AdminClient(home_of(context)).admin("POST", "approvals/grant", json={"id": approval_id})
    granted = f"{approval['principal']} may make that call once, until {to_the_second(approval['expires_at'])}."
    output.show_json(approval) if json else output.show(granted)


@command.command()
def deny(context: typer.Context, approval_id: Id, json: Json = False) -> None:
    """Refuse that call, or take back a grant that is not yet used."""
    approval = AdminClient(home_of(context)).admin("POST", "approvals/deny", json={"id": approval_id})
    output.show_json(approval) if json else output.show(f"Denied until {to_the_second(approval['expires_at'])}.")
