import asyncio
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway.cards import CardError
from a2a_gateway.cards.verify import digest_of
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import (
    AllowHttp,
    Json,
    Sensitive,
    Untrusted,
    checked,
    home_of,
    read_public_keys,
    validated,
)
from a2a_gateway.cli._shared.upstream_auth import (
    CaFile,
    CertFile,
    ClientId,
    Header,
    KeyFile,
    Scope,
    SecretEnv,
    SecretFile,
    TokenUrl,
    auth_settings,
    refuse_repeats,
)
from a2a_gateway.cli.agent_report import report_of, show_report
from a2a_gateway.config.fields import checked_entry_name
from a2a_gateway.config.home import Home
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry, OnChange
from a2a_gateway.config.urls import checked_url, is_cleartext
from a2a_gateway.errors import GatewayError
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.net.http import new_session
from a2a_gateway.policy_editing.pasted_secrets import refuse_secrets
from a2a_gateway.policy_editing.trust_edit import edit_trust, unknown_entry
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_fetcher import AgentCardFetcher
from a2a_gateway.upstream.a2a.card_status import NOT_FETCHED, CardStatus
from a2a_gateway.upstream.fetch import FetchError


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def add(
    context: typer.Context,
    name: str,
    url: Annotated[str, typer.Argument(help="The agent's base URL, or its card's.")],
    keys: Annotated[Path | None, _option("FILE", "The keys that may sign its card: JWKS, JWK or PEM.")] = None,
    keys_url: Annotated[str | None, _option("URL", "A JWKS with such keys, fetched again with each card.")] = None,
    vouch: Annotated[bool, typer.Option("--vouch", help="Admit the card as it is now, by its digest.")] = False,
    on_change: Annotated[OnChange | None, typer.Option(help="When its signed card changes. Default: hold.")] = None,
    call_url: Annotated[str | None, _option("URL", "Send calls here, not to the card's URL.")] = None,
    allow_http: AllowHttp = False,
    offline: Annotated[bool, typer.Option("--offline", help="With keys: add an agent that is not up yet.")] = False,
    untrusted: Untrusted = False,
    sensitive: Sensitive = False,
    client: Annotated[str | None, _option("NAME", "The client that it logs in as, to act for its callers.")] = None,
    header: Header = None,
    token_url: TokenUrl = None,
    client_id: ClientId = None,
    scope: Scope = None,
    secret_env: SecretEnv = None,
    secret_file: SecretFile = None,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
    json: Json = False,
) -> None:
    """Register an agent, if its card verifies against the keys that you pin for it."""
    refuse_repeats(context)
    if bool(keys or keys_url) == vouch:
        raise typer.BadParameter("give either --keys FILE or --keys-url URL, or --vouch for a card that is not signed")
    if vouch and offline:
        raise typer.BadParameter("--vouch needs to see the card, so it cannot go with --offline")
    if vouch and on_change:
        raise typer.BadParameter("any change to a card that is vouched for takes its route away; drop --on-change")
    checked(checked_entry_name, name, "NAME")
    links = {"URL": url, "--call-url": call_url, "--keys-url": keys_url, "--token-url": token_url}
    for parameter, link in links.items():
        if link is not None and is_cleartext(checked(checked_url, link, parameter)) and not allow_http:
            message = "calls would cross the network unencrypted; use https, or --allow-http if a mesh encrypts them"
            raise typer.BadParameter(message, param_hint=parameter)

    home = home_of(context)
    settings, pinned = home.read_settings(), read_public_keys(keys) if keys else []
    entry: dict[str, Any] = {
        "uid": new_uid(),
        "url": url,
        "call_url": call_url,
        "allow_http": allow_http or None,
        "keys": "not yet named" if pinned else None,
        "keys_url": keys_url,
        "vouched_digest": "sha256:" + "0" * 64 if vouch else None,
        "on_change": on_change,
        "untrusted": untrusted or None,
        "sensitive": sensitive or None,
        "client": client,
        **auth_settings(
            home, header, token_url, client_id, scope, secret_env, secret_file, ca_file, cert_file, key_file
        ),
    }
    refuse_secrets(entry)
    route, agent = None, RegisteredAgent(name, validated(AgentEntry, entry), tuple(pinned))
    if not offline:
        try:
            route = asyncio.run(_first_route(agent, home, settings.limits))
        except FetchError as error:
            hint = "" if vouch else "\nTo add an agent that is not up yet, pass --offline."
            raise GatewayError(f"agent {name} was not added: {error}{hint}") from None
        entry |= {"vouched_digest": route.card.digest} if vouch else {"first_digest": route.content_digest}
    with edit_trust(home) as edit:
        if client and client not in edit.trust.clients:
            raise unknown_entry("client", client, edit.trust.clients)
        if pinned:
            entry["keys"] = edit.pin_keys(name, pinned)
        edit.add("agent", name, entry)
        edit.save()
        edit.apply()
    if route and str(route.wire) == "HTTP+JSON 0.3":
        output.say('It speaks 0.3 over HTTP+JSON. To pass files, set legacy_rest = "python-sdk" or "proto" for it.')
    show_report(report_of(CardStatus.of(route) if route else NOT_FETCHED, agent, settings), json)


async def _first_route(agent: RegisteredAgent, home: Home, limits: Limits) -> AgentRoute:
    async with new_session(limits) as session:
        source = AgentCardFetcher(agent, home.root, session, limits)
        await source.fetch_keys()
        if source.keys_problem:
            raise CardError(source.keys_problem)
        served = await source.fetch_card()
    if agent.entry.vouched_digest:
        agent = RegisteredAgent(
            agent.name, agent.entry.model_copy(update={"vouched_digest": digest_of(served, limits.card_bytes)})
        )
    return admit_agent(agent, served, source.signers(), limits)
