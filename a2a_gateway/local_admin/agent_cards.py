"""Fetching and verifying agents' cards as the gateway would, without the gateway."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from a2a_gateway.cards import CardError
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.config.home import Home
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_discovery import find_card
from a2a_gateway.upstream.a2a.card_fetcher import AgentCardFetcher
from a2a_gateway.upstream.a2a.card_status import CardStatus
from a2a_gateway.upstream.a2a.grpc_address import GrpcUrlNeeded
from a2a_gateway.upstream.fetch import FetchError, usual_card_url

CardReport = dict[str, Any]


def report_of(status: CardStatus, agent: RegisteredAgent, settings: Settings) -> CardReport:
    """Returns a card's status in the form that the admin API gives it."""
    return status.report(agent) | {"gateway_url": agent_url(settings.public_url, agent.name)}


async def examine_agents(agents: Collection[RegisteredAgent], home: Home, settings: Settings) -> list[CardReport]:
    """Fetches and verifies each agent's card. A failure becomes that agent's status."""

    async def examine(source: AgentCardFetcher) -> CardReport:
        try:
            await source.fetch_keys()
            served = await source.fetch_card()
            status = _without_approvals(admit_agent(source.agent, served, source.signers(), settings.limits))
        except FetchError as error:
            status = CardStatus("unreachable", problem=str(error))
        except CardError as error:
            status = CardStatus("refused", problem=source.keys_problem or str(error))
        return report_of(status, source.agent, settings)

    async with HttpClient(settings.limits, settings.proxy_for(home.root)) as session:
        sources = (AgentCardFetcher(each, home.root, session, settings.limits) for each in agents)
        return await asyncio.gather(*map(examine, sources))


def _without_approvals(route: AgentRoute) -> CardStatus:
    entry = route.agent.entry
    if entry.vouched_digest in (None, route.card.digest):
        return CardStatus.of(route)
    problem = "its card is not the one that was first vouched for; only the running gateway knows if it is approved"
    return CardStatus("blocked" if entry.on_change == "block" else "held", problem=problem, pending=route)


async def fetch_route(agent: RegisteredAgent, home: Home, settings: Settings) -> AgentRoute:
    """Finds and verifies a new agent's card.

    The route's agent has a `card_url` if the card is in an unusual place, and a `grpc_url` if it needs one.
    """
    limits = settings.limits
    async with HttpClient(limits, settings.proxy_for(home.root)) as session:
        source = AgentCardFetcher(agent, home.root, session, limits)
        await source.fetch_keys()
        if source.keys_problem:
            raise CardError(source.keys_problem)
        found = await find_card(await source.card_host_fetcher(), agent.entry.url)
    if found.url != usual_card_url(agent.entry.url):
        agent = replace(agent, entry=agent.entry.model_copy(update={"card_url": found.url}))
    try:
        return admit_agent(agent, found.body, source.signers(), limits)
    except GrpcUrlNeeded as needed:
        if needed.proposed is None:
            raise
        try:
            entry = AgentEntry.model_validate(
                agent.entry.model_dump() | {"call_url": None, "grpc_url": needed.proposed}
            )
        except ValidationError:
            raise needed from None  # With --grpc-url, the command says what is wrong with the entry.
    return admit_agent(replace(agent, entry=entry), found.body, source.signers(), limits)
