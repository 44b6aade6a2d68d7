import math
from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import Json, checked, home_of, read_public_keys
from a2a_gateway.cli.trust_edit import apply_if_running, editing, remove_entry
from a2a_gateway.config.trust import SCOPES, checked_entry_name, checked_name
from a2a_gateway.config.webhooks import checked_network, checked_pattern
from a2a_gateway.identity.clients import hash_secret, new_secret, new_uid

command = typer.Typer()


@command.command()
def add(
    context: typer.Context,
    name: str,
    groups: Annotated[list[str] | None, typer.Option("--group", help="A group for rules to name; repeatable.")] = None,
    project: Annotated[str, typer.Option(help="The project whose records it reaches.")] = "default",
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its public key (JWKS, JWK or PEM), instead of a secret.")
    ] = None,
    scopes: Annotated[
        list[str] | None, typer.Option("--scope", help="A scope it may hold; repeatable. Default: read and write.")
    ] = None,
    rate: Annotated[float | None, typer.Option(min=0, help="Calls a second; 0 for no limit.")] = None,
    webhooks: Annotated[
        list[str] | None,
        typer.Option("--webhook", metavar="URL", help="Allow push notifications at or below this URL; repeatable."),
    ] = None,
    webhook_networks: Annotated[
        list[str] | None,
        typer.Option("--webhook-network", metavar="CIDR", help="A private network that those may be on; repeatable."),
    ] = None,
    json: Json = False,
) -> None:
    """Register a caller. Without --key it gets a secret, which is shown once."""
    home, secret = home_of(context), None if key else new_secret()
    asked_scopes = " ".join(scopes or []).split()
    if not set(asked_scopes) <= set(SCOPES):
        raise typer.BadParameter(f"the scopes are {', '.join(SCOPES)}", param_hint="--scope")
    if rate is not None and not math.isfinite(rate):
        raise typer.BadParameter("give a number; 0 means no limit", param_hint="--rate")
    checked(checked_entry_name, name, "NAME")
    entry = {
        "uid": new_uid(),
        "groups": [checked(checked_name, group, "--group") for group in groups or []],
        "project": checked(checked_name, project, "--project"),
        "scopes": asked_scopes or None,
        "rate": int(rate) if rate is not None and rate.is_integer() else rate,
        "webhooks": [checked(checked_pattern, url, "--webhook") for url in webhooks or []] or None,
        "webhook_networks": [checked(checked_network, cidr, "--webhook-network") for cidr in webhook_networks or []]
        or None,
        "secret_hash": hash_secret(secret) if secret else None,
        "public_keys": [public.as_jwk() for public in read_public_keys(key)] if key else None,
    }
    with editing(home) as edit:
        edit.add("client", name, entry)
        edit.save()

    result = {"client_id": name, "uid": entry["uid"], "token_url": f"{home.read_settings().public_url}/oauth/token"}
    if secret:
        result["client_secret"] = secret
    try:
        apply_if_running(home)
    finally:  # The entry is saved, so its secret must not be lost whatever else fails.
        output.show_json(result) if json else output.show_fields(result)
    if secret:
        output.say("Only a hash of the secret is kept, so it cannot be shown again.")


@command.command("list")
def list_clients(context: typer.Context, json: Json = False) -> None:
    """List the clients in trust.toml."""
    with editing(home_of(context)) as edit:
        clients = [
            {"client_id": name, "credential": "key" if entry.public_keys else "secret"}
            | entry.model_dump(include={"uid", "groups", "project", "scopes", "rate", "webhooks", "webhook_networks"})
            for name, entry in edit.trust.clients.items()
        ]
    if json:
        output.show_json(clients)
        return
    output.show_table(
        ("CLIENT", "CREDENTIAL", "PROJECT", "GROUPS", "SCOPES"),
        [
            (c["client_id"], c["credential"], c["project"], ",".join(c["groups"]) or None, ",".join(c["scopes"]))
            for c in clients
        ],
    )


@command.command()
def remove(context: typer.Context, name: str) -> None:
    """Remove a client. Its tokens stop working, and a new client of that name inherits none of its tasks."""
    remove_entry(home_of(context), "client", name)
