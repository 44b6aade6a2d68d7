from dataclasses import asdict

import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import Json, home_of
from a2a_gateway.cli.session import Session
from a2a_gateway.config.home import Home
from a2a_gateway.errors import ConfigError
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.revision_files import build_revision

command = typer.Typer()


def _checked_revision(home: Home) -> Revision:
    revision = build_revision(home.read_policy_files())
    revision.require_an_admin()
    return revision


@command.command()
def check(context: typer.Context, json: Json = False) -> None:
    """Check trust.toml, the rules and the signers' keys. It needs no running gateway and no private key."""
    try:
        revision = _checked_revision(home_of(context))
    except ConfigError as error:
        if json:
            output.show_json({"ok": False, "problems": [asdict(problem) for problem in error.problems]})
        raise
    counts = {"rules": len(revision.policy.rules), "clients": len(revision.clients), "agents": len(revision.agents)}
    entries = [
        *(agent.entry.sensitive for agent in revision.agents.values()),
        *(each.entry.sensitive for each in revision.tool_servers.values()),
    ]
    marked = revision.sensitive_collections or any(entries)
    if marked and not revision.policy.knows_taint:
        output.say("warning: something is marked sensitive, and no rule speaks of context.tainted, so nothing is held.")
    if json:
        output.show_json({"ok": True, "revision": revision.id, **counts})
    else:
        output.show(
            f"Revision {revision.id} is valid; " + ", ".join(f"{name}: {count}" for name, count in counts.items())
        )


@command.command()
def apply(context: typer.Context, json: Json = False) -> None:
    """Put the policy files in force, whole or not at all, and fetch every card and key set again."""
    home = home_of(context)
    session = Session(home)
    if not session.is_running:
        _checked_revision(home)  # A mistake in the files is worth hearing of either way.
    applied = session.admin("POST", "policy/apply")
    if json:
        output.show_json(applied)
    else:
        output.show(f"Revision {applied['revision']} {'is now' if applied['changed'] else 'was already'} in force.")
    output.warn_of_agents(applied["agents"])
    output.warn_of_problems(applied["problems"])
