"""Which agents have a route. Cards are fetched in the background, never for each call."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.text import did_you_mean, quoted
from a2a_gateway.upstream.admission import Agent
from a2a_gateway.upstream.card_source import CardSource
from a2a_gateway.upstream.card_watch import CardWatch, Link, Registry
from a2a_gateway.upstream.refreshing import RETRY_SECONDS, Fetches
from a2a_gateway.upstream.standing import NOT_FETCHED, Standing


class Directory:
    def __init__(self, home: Path, session: aiohttp.ClientSession, registry: Registry, fetches: Fetches) -> None:
        self._home, self._session, self._registry, self._fetches = home, session, registry, fetches
        self._watches: dict[str, CardWatch] = {}

    def register(self, agents: Iterable[Agent]) -> None:
        """Begin fetching every card. An agent whose entry or keys changed loses its route at once."""
        earlier, self._watches = self._watches, {}
        by_uid = {watch.agent.entry.uid: watch for watch in earlier.values()}
        for agent in agents:
            watch = earlier.get(agent.name)
            if watch is None or watch.agent != agent:
                source = CardSource(agent, self._home, self._session, self._registry.limits)
                watch = CardWatch(source, self._registry, self._fetches, by_uid.get(agent.entry.uid))
            self._watches[agent.name] = watch
            watch.refresher.begin()
        for name, watch in earlier.items():
            watch.is_retired = self._watches.get(name) is not watch

    async def refresh_due(self) -> None:
        for watch in self._watches.values():
            has_lapsed = watch.standing.route and watch.link is None
            watch.refresher.begin_if_older(RETRY_SECONDS if has_lapsed else self._registry.limits.card_refresh_seconds)

    async def link(self, agent: Agent) -> Link:
        watch = self._watches.get(agent.name)
        if watch is None or watch.agent != agent:
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, "The agent's entry has just changed.", retry_after=1)
        if watch.link is None:
            await self._settle(watch)
        if link := watch.link:
            return link
        standing = watch.standing
        if standing.state == "unreachable":
            message = "The agent cannot be reached."
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, message, cause=standing.problem, retry_after=5)
        message = "The agent's card is not accepted, so it has no route. An admin can see why."
        raise Refusal(Reason.CARD_NOT_VERIFIED, message, cause=standing.problem or "its card or its key has lapsed")

    async def judged(self, agent: Agent) -> None:
        """Wait for the first look at its card, as after a start or a change to its entry."""
        if (watch := self._watches.get(agent.name)) and watch.standing is NOT_FETCHED:
            await watch.refresher.settle()

    def standing(self, name: str) -> Standing:
        return self._watches[name].standing if name in self._watches else NOT_FETCHED

    def has_route(self, name: str) -> bool:
        return name in self._watches and self._watches[name].link is not None

    async def watch(self, name: str, *, refreshed: bool) -> CardWatch:
        if name not in self._watches:
            raise Refusal(Reason.NOT_FOUND, f"There is no agent {quoted(name)}.{did_you_mean(name, self._watches)}")
        watch = self._watches[name]
        if refreshed:
            watch.refresher.begin()
        await self._settle(watch)
        return watch

    async def reports(self, *, refreshed: bool = True) -> list[dict[str, Any]]:
        watches = list(self._watches.values())
        if refreshed:
            await asyncio.gather(*map(self._settle, watches))
        return [watch.report() for watch in watches]

    async def _settle(self, watch: CardWatch) -> None:
        if watch.link is None:
            has_just_lapsed = watch.standing.route and watch.good_until > clock.now() - RETRY_SECONDS
            watch.refresher.begin_if_older(0 if has_just_lapsed else RETRY_SECONDS)
        await watch.refresher.settle()
