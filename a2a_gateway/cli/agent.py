import asyncio
import sys
from collections.abc import Collection
from typing import Annotated, Any

import typer

from a2a_gateway._lib.diffs import json_diff
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cards import CardError
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.cli.agent_add import add
from a2a_gateway.cli.agent_report import Report, report_of, show_report
from a2a_gateway.config.home import Home
from a2a_gateway.config.settings import Settings
from a2a_gateway.errors import GatewayError
from a2a_gateway.net.http import new_session
from a2a_gateway.policy_editing.entry_removal import remove_entry
from a2a_gateway.policy_editing.trust_edit import unknown_entry
from a2a_gateway.revision.build import build_revision
from a2a_gateway.upstream.a2a.admission import RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_fetcher import AgentCardFetcher
from a2a_gateway.upstream.a2a.card_status import CardStatus
from a2a_gateway.upstream.fetch import FetchError

command = typer.Typer()
command.command()(add)


@command.command("list")
def list_agents(context: typer.Context, json: Json = False) -> None:
    """List the agents, and why any has no route."""
    reports = [{key: value for key, value in report.items() if key != "card"} for report in _reports(home_of(context))]
    if json:
        output.show_json(reports)
    elif not reports:
        output.say("No agents yet. Add one with `a2a-gateway agent add NAME URL --keys FILE`.")
    else:
        output.show_table(
            ("AGENT", "STATE", "URL", "PROBLEM"),
            [(r["name"], r["state"], r["gateway_url"], r.get("problem") or r.get("warning")) for r in reports],
        )


@command.command()
def show(context: typer.Context, name: str, json: Json = False) -> None:
    """Show an agent's signer, its trusted card and where its calls go."""
    reports = {report["name"]: report for report in _reports(home_of(context))}
    if name not in reports:
        raise unknown_entry("agent", name, reports)
    show_report(reports[name], json)


@command.command()
def diff(context: typer.Context, name: str, json: Json = False) -> None:
    """Fetch an agent's card now, and show how it differs from the approved one."""
    change = AdminClient(home_of(context)).admin("GET", "agents/diff", params={"name": name})
    if json:
        output.show_json(change)
    elif change["pending"]:
        _show_change(change)
        output.say(f"To accept exactly this: a2a-gateway agent approve {name} --digest {change['pending']['digest']}")
    else:
        output.say(_nothing_waiting(change))


@command.command()
def approve(
    context: typer.Context,
    name: str,
    digest: Annotated[str | None, typer.Option(help="Only if it is this card, as `agent diff` showed it.")] = None,
    json: Json = False,
) -> None:
    """Put an agent's changed card in force. The one before it is never accepted again."""
    session = AdminClient(home_of(context))
    change = session.admin("GET", "agents/diff", params={"name": name, "refresh": False})
    if not change["pending"]:
        raise GatewayError(_nothing_waiting(change))
    if not json:
        _show_change(change)
    if digest is None and sys.stdin.isatty() and not typer.confirm("Approve this card?", err=True):
        raise GatewayError("nothing was approved")
    approval = {"name": name, "digest": digest or change["pending"]["digest"]}
    result = session.admin("POST", "agents/approve", json=approval)
    if json:
        output.show_json(result)
    else:
        output.say(f"Approved. Agent {name} is {result['state']}.")


@command.command()
def remove(context: typer.Context, name: str) -> None:
    """Remove an agent. Its file in keys/trusted/ stays, and vouches for nothing."""
    remove_entry(home_of(context), "agent", name)


def _reports(home: Home) -> list[Report]:
    session = AdminClient(home)
    if session.is_running:
        return list(session.admin("GET", "agents")["agents"])
    output.say("The gateway is not running; this is what it would find now, approvals aside.")
    return asyncio.run(examine_all(build_revision(home.read_policy_files()).agents.values(), home, session.settings))


async def examine_all(agents: Collection[RegisteredAgent], home: Home, settings: Settings) -> list[Report]:
    async def examine(source: AgentCardFetcher) -> Report:
        try:
            await source.fetch_keys()
            card_status = CardStatus.of(
                admit_agent(source.agent, await source.fetch_card(), source.signers(), settings.limits)
            )
        except FetchError as error:
            card_status = CardStatus("unreachable", problem=str(error))
        except CardError as error:
            card_status = CardStatus("refused", problem=source.keys_problem or str(error))
        return report_of(card_status, source.agent, settings)

    async with new_session(settings.limits) as session:
        return await asyncio.gather(
            *(examine(AgentCardFetcher(each, home.root, session, settings.limits)) for each in agents)
        )


def _nothing_waiting(change: dict[str, Any]) -> str:
    note = f": {change['problem']}" if change["problem"] else "."
    return f"No changed card is waiting. Agent {change['name']} is {change['state']}{note}"


def _show_change(change: dict[str, Any]) -> None:
    approved = change["approved"] and change["approved"]["card"]
    output.show("\n".join(json_diff(approved, change["pending"]["card"], ("approved", "waiting"))))
