"""Which agents have a route. Cards are fetched in the background, never for each call."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.card_fetcher import AgentCardFetcher
from a2a_gateway.upstream.a2a.card_status import NOT_FETCHED, CardStatus
from a2a_gateway.upstream.a2a.card_watcher import AgentCardWatcher, AgentTarget, Registry
from a2a_gateway.upstream.refresh import RETRY_SECONDS, BackgroundTasks


class AgentRegistry:
    def __init__(
        self, home: Path, session: aiohttp.ClientSession, registry: Registry, fetches: BackgroundTasks
    ) -> None:
        self._home, self._session, self._registry, self._fetches = home, session, registry, fetches
        self._watchers: dict[str, AgentCardWatcher] = {}

    def register(self, agents: Iterable[RegisteredAgent]) -> None:
        """Begin fetching every card. An agent whose entry or keys changed loses its route at once."""
        earlier, self._watchers = self._watchers, {}
        by_uid = {watcher.agent.entry.uid: watcher for watcher in earlier.values()}
        for agent in agents:
            watcher = earlier.get(agent.name)
            if watcher is None or watcher.agent != agent:
                source = AgentCardFetcher(agent, self._home, self._session, self._registry.limits)
                watcher = AgentCardWatcher(source, self._registry, self._fetches, by_uid.get(agent.entry.uid))
            self._watchers[agent.name] = watcher
            watcher.refresher.begin()
        for name, watcher in earlier.items():
            watcher.is_retired = self._watchers.get(name) is not watcher

    async def refresh_due(self) -> None:
        for watcher in self._watchers.values():
            has_lapsed = watcher.card_status.route and watcher.target is None
            watcher.refresher.begin_if_older(
                RETRY_SECONDS if has_lapsed else self._registry.limits.card_refresh_seconds
            )

    async def target(self, agent: RegisteredAgent) -> AgentTarget:
        watcher = self._watchers.get(agent.name)
        if watcher is None or watcher.agent != agent:
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, "The agent's entry has just changed.", retry_after=1)
        if watcher.target is None:
            await self._settle(watcher)
        if target := watcher.target:
            return target
        card_status = watcher.card_status
        if card_status.state == "unreachable":
            message = "The agent cannot be reached."
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, message, cause=card_status.problem, retry_after=5)
        message = "The agent's card is not accepted, so it has no route. An admin can see why."
        raise Refusal(Reason.CARD_NOT_VERIFIED, message, cause=card_status.problem or "its card or its key has lapsed")

    async def await_first_fetch(self, agent: RegisteredAgent) -> None:
        """Wait for the first look at its card, as after a start or a change to its entry."""
        if (watcher := self._watchers.get(agent.name)) and watcher.card_status is NOT_FETCHED:
            await watcher.refresher.settle()

    def card_status(self, name: str) -> CardStatus:
        return self._watchers[name].card_status if name in self._watchers else NOT_FETCHED

    def has_route(self, name: str) -> bool:
        return name in self._watchers and self._watchers[name].target is not None

    async def watcher(self, name: str, *, refreshed: bool) -> AgentCardWatcher:
        if name not in self._watchers:
            raise Refusal(Reason.NOT_FOUND, f"There is no agent {quoted(name)}.{did_you_mean(name, self._watchers)}")
        watcher = self._watchers[name]
        if refreshed:
            watcher.refresher.begin()
        await self._settle(watcher)
        return watcher

    async def reports(self, *, refreshed: bool = True) -> list[dict[str, Any]]:
        watchers = list(self._watchers.values())
        if refreshed:
            await asyncio.gather(*map(self._settle, watchers))
        return [watcher.report() for watcher in watchers]

    async def _settle(self, watcher: AgentCardWatcher) -> None:
        if watcher.target is None:
            has_just_lapsed = watcher.card_status.route and watcher.good_until > clock.now() - RETRY_SECONDS
            watcher.refresher.begin_if_older(0 if has_just_lapsed else RETRY_SECONDS)
        await watcher.refresher.settle()
