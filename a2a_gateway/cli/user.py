import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import (
    Groups,
    Json,
    Project,
    Quota,
    Scopes,
    WriteRate,
    checked,
    checked_scopes,
    home_of,
    storage_limits,
)
from a2a_gateway.cli.removal import remove_entry
from a2a_gateway.cli.session import Session
from a2a_gateway.cli.trust_edit import editing, read_trust
from a2a_gateway.config.callers import LOCAL_ISSUER
from a2a_gateway.config.fields import checked_name
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.policy.vocabulary import Entity
from a2a_gateway.text import to_the_second

command = typer.Typer()


@command.command()
def add(
    context: typer.Context,
    name: str,
    groups: Groups = None,
    project: Project = "default",
    scopes: Scopes = None,
    quota: Quota = None,
    write_rate: WriteRate = None,
    json: Json = False,
) -> None:
    """Register a person who signs in by a link. Those who have an identity provider need no entry."""
    home = home_of(context)
    entry = {
        "uid": new_uid(),
        "groups": [checked(checked_name, group, "--group") for group in groups or []],
        "project": checked(checked_name, project, "--project"),
        "scopes": checked_scopes(scopes),
    } | storage_limits(quota, write_rate)
    with editing(home) as edit:
        edit.add("user", checked(checked_name, name, "NAME"), entry)
        edit.save()
        edit.apply()
    result = {"principal": str(Entity("User", f"{LOCAL_ISSUER}/{name}")), "uid": entry["uid"]}
    output.show_json(result) if json else output.show_fields(result)


@command.command()
def link(context: typer.Context, name: str, json: Json = False) -> None:
    """Print a link that signs a browser in as this person, once."""
    made = Session(home_of(context)).admin("POST", "users/link", json={"name": name})
    output.show_json(made) if json else output.show(made["url"])
    end = to_the_second(made["expires_at"])
    output.say(f"Whoever opens it first is {name}. It expires at {end}, or when the gateway stops.")


@command.command("list")
def list_users(context: typer.Context, json: Json = False) -> None:
    """List the people in trust.toml."""
    users = [{"name": name} | entry.model_dump() for name, entry in read_trust(home_of(context)).users.items()]
    if json:
        output.show_json(users)
    else:
        rows = [(u["name"], u["project"], ",".join(u["groups"]) or None, ",".join(u["scopes"])) for u in users]
        output.show_table(("USER", "PROJECT", "GROUPS", "SCOPES"), rows)


@command.command()
def remove(context: typer.Context, name: str) -> None:
    """Remove a person. Their tokens stop working."""
    remove_entry(home_of(context), "user", name)
