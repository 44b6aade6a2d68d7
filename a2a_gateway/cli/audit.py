from typing import Annotated, Any

import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import Json, home_of
from a2a_gateway.cli.session import Session

command = typer.Typer()


@command.callback()
def group() -> None:
    pass


@command.command()
def tail(
    context: typer.Context,
    count: Annotated[int, typer.Option("-n", "--limit", min=1, max=10_000, help="How many records.")] = 50,
    json: Json = False,
) -> None:
    """Show the newest records, oldest first."""
    records = Session(home_of(context)).admin("GET", "audit", params={"limit": count})["records"]
    if json:
        output.show_json(records)
    else:
        output.show_table(("TIME", "ID", "OUTCOME", "PRINCIPAL", "ACTION", "RESOURCE", "WHY"), map(_row, records))


def _row(record: dict[str, Any]) -> list[Any]:
    details, result = record.get("details", {}), record.get("result", {})
    if record["kind"] == "summary":
        why = ", ".join(f"{count} x {what}" for what, count in details["counts"].items())
    else:
        facts = [record.get("reason"), record.get("cause"), *record.get("rules", []), details.get("source")]
        why = "; ".join(filter(None, [*facts, f"then {result['reason']}" if "reason" in result else None]))
    named = [record.get(field) for field in ("id", "outcome", "principal", "action", "resource")]
    return [record["time"][:19] + "Z", *named, why or None]
