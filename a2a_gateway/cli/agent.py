import asyncio
import json as json_module
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway.cards.publish import agent_url
from a2a_gateway.cards.verify import digest_of
from a2a_gateway.cli import output
from a2a_gateway.cli.card import download_card
from a2a_gateway.cli.options import Json, checked, home_of, read_public_keys
from a2a_gateway.cli.session import Session
from a2a_gateway.cli.trust_edit import apply_if_running, editing, remove_entry, unknown_entry
from a2a_gateway.config.home import TRUSTED_KEYS, Home
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust import checked_entry_name
from a2a_gateway.config.urls import checked_url, is_exposed
from a2a_gateway.errors import GatewayError
from a2a_gateway.gate.revision import build_revision
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.upstream.admission import Agent, admit
from a2a_gateway.upstream.card_fetch import CardUnreachable
from a2a_gateway.upstream.directory import Standing, examine
from a2a_gateway.upstream.http import new_session

command = typer.Typer()

Report = dict[str, Any]


@command.command()
def add(
    context: typer.Context,
    name: str,
    url: Annotated[str, typer.Argument(help="The agent's base URL, or its card's.")],
    keys: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The keys that may sign its card: JWKS, JWK or PEM.")
    ] = None,
    vouch: Annotated[bool, typer.Option("--vouch", help="Admit the card as it is now, by its digest.")] = False,
    call_url: Annotated[str | None, typer.Option(metavar="URL", help="Send calls here, not to the card's URL.")] = None,
    allow_http: Annotated[bool, typer.Option("--allow-http", help="Permit plain HTTP beyond loopback.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="With --keys: add an agent that is not up yet.")] = False,
    json: Json = False,
) -> None:
    """Register an agent, if its card verifies against the keys that you pin for it."""
    if (keys is not None) == vouch:
        raise typer.BadParameter("give either --keys FILE, or --vouch for a card that is not signed")
    if vouch and offline:
        raise typer.BadParameter("--vouch needs to see the card, so it cannot go with --offline")
    checked(checked_entry_name, name, "NAME")
    for parameter, link in (("URL", url), ("--call-url", call_url)):
        if link is not None and is_exposed(checked(checked_url, link, parameter)) and not allow_http:
            message = "calls would cross the network unencrypted; use https, or --allow-http if a mesh encrypts them"
            raise typer.BadParameter(message, param_hint=parameter)
    home = home_of(context)
    settings = home.read_settings()
    entry: dict[str, Any] = {"uid": new_uid(), "url": url, "call_url": call_url, "allow_http": allow_http or None}
    pinned = {"keys": [key.as_jwk() for key in read_public_keys(keys)]} if keys else None

    try:
        served_card = b"" if offline else download_card(url, settings.limits)
    except CardUnreachable as error:
        hint = "" if vouch else "\nTo add an agent that is not up yet, pass --offline."
        raise GatewayError(f"agent {name} was not added: {error}{hint}") from None
    with editing(home) as edit:
        if pinned:
            path = edit.add_file(f"{TRUSTED_KEYS}/{name}", ".json", json_module.dumps(pinned, indent=2) + "\n")
            entry["keys"] = Path(path).name
        else:
            entry["vouched_digest"] = digest_of(served_card, settings.limits.card_bytes)
        edit.add("agent", name, entry)
        agent = edit.check().agents[name]
        if offline:
            standing = Standing("unreachable", problem="its card has not been fetched yet")
        else:
            standing = Standing.of(admit(agent, served_card, settings.limits))
        edit.save()
    apply_if_running(home)
    _show(standing.report(agent) | {"gateway_url": agent_url(settings.public_url, name)}, json)


@command.command("list")
def list_agents(context: typer.Context, json: Json = False) -> None:
    """List the agents, and why any has no route."""
    reports = [{key: value for key, value in report.items() if key != "card"} for report in _reports(home_of(context))]
    if json:
        output.show_json(reports)
    elif not reports:
        output.say("No agents yet. Add one with `a2a-gateway agent add NAME URL --keys FILE`.")
    else:
        columns = ("name", "state", "gateway_url", "problem")
        output.show_table(
            ("AGENT", "STATE", "URL", "PROBLEM"), [[report.get(c) for c in columns] for report in reports]
        )


@command.command()
def show(context: typer.Context, name: str, json: Json = False) -> None:
    """Show an agent's signer, its trusted card and where its calls go."""
    reports = {report["name"]: report for report in _reports(home_of(context))}
    if name not in reports:
        raise unknown_entry("agent", name, reports)
    _show(reports[name], json)


@command.command()
def remove(context: typer.Context, name: str) -> None:
    """Remove an agent. Its file in keys/trusted/ stays, and vouches for nothing."""
    remove_entry(home_of(context), "agent", name)


def _reports(home: Home) -> list[Report]:
    session = Session(home)
    if session.is_running:
        return list(session.admin("GET", "agents")["agents"])
    output.say("The gateway is not running; this is what it would find now.")
    return asyncio.run(_examine_all(build_revision(home.read_policy_files()).agents.values(), session.settings))


async def _examine_all(agents: Collection[Agent], settings: Settings) -> list[Report]:
    async with new_session(settings.limits) as session:
        standings = await asyncio.gather(*(examine(session, agent, settings.limits) for agent in agents))
    return [
        standing.report(agent) | {"gateway_url": agent_url(settings.public_url, agent.name)}
        for agent, standing in zip(agents, standings, strict=True)
    ]


def _show(report: Report, json: bool) -> None:
    if report.get("names_own_host"):
        output.say("warning: the card's description, skills or extensions link to the agent's host, and are public.")
    if json:
        output.show_json(report)
        return
    card = report.get("card", {})
    output.show_fields(
        {
            "agent": report["name"],
            "state": report["state"],
            "problem": report.get("problem"),
            "callers use": report["gateway_url"],
            "card from": report["url"],
            "calls go to": report.get("call_url"),
            "card": " ".join(str(card[field]) for field in ("name", "version") if field in card),
            "skills": ", ".join(str(skill.get("id")) for skill in card.get("skills") or []),
            "signed by": report.get("kid") and f"{report['kid']} ({report['form']} form)",
            "digest": report.get("digest"),
            "not signed, so ignored": ", ".join(report.get("unsigned", [])),
        }
    )
