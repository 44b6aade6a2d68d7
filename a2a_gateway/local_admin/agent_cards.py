"""Fetching and verifying agents' cards as the gateway would, without the gateway."""

import asyncio
from collections.abc import Collection
from typing import Any

from a2a_gateway.cards import CardError
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.cards.verify import digest_of
from a2a_gateway.config.home import Home
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.settings import Settings
from a2a_gateway.net.http import new_session
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_fetcher import AgentCardFetcher
from a2a_gateway.upstream.a2a.card_status import CardStatus
from a2a_gateway.upstream.fetch import FetchError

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
            status = CardStatus.of(admit_agent(source.agent, served, source.signers(), settings.limits))
        except FetchError as error:
            status = CardStatus("unreachable", problem=str(error))
        except CardError as error:
            status = CardStatus("refused", problem=source.keys_problem or str(error))
        return report_of(status, source.agent, settings)

    async with new_session(settings.limits) as session:
        sources = (AgentCardFetcher(each, home.root, session, settings.limits) for each in agents)
        return await asyncio.gather(*map(examine, sources))


async def fetch_route(agent: RegisteredAgent, home: Home, limits: Limits) -> AgentRoute:
    """Fetches and verifies a new agent's card. A card that is vouched for gets the digest that it has now."""
    async with new_session(limits) as session:
        source = AgentCardFetcher(agent, home.root, session, limits)
        await source.fetch_keys()
        if source.keys_problem:
            raise CardError(source.keys_problem)
        served = await source.fetch_card()
    if agent.entry.vouched_digest:
        entry = agent.entry.model_copy(update={"vouched_digest": digest_of(served, limits.card_bytes)})
        agent = RegisteredAgent(agent.name, entry)
    return admit_agent(agent, served, source.signers(), limits)
