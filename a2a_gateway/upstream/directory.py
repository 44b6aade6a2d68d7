"""Which agents have a route. Cards are fetched in the background, never for each call."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.text import did_you_mean, quoted
from a2a_gateway.upstream.admission import Agent
from a2a_gateway.upstream.card_source import CardSource
from a2a_gateway.upstream.card_watch import CardWatch, Link, Registry
from a2a_gateway.upstream.refreshing import RETRY_SECONDS, Fetches, Refresher
from a2a_gateway.upstream.standing import NOT_FETCHED, Standing


@dataclass
class _Slot:
    watch: CardWatch
    refresher: Refresher


class Directory:
    def __init__(self, home: Path, session: aiohttp.ClientSession, registry: Registry, fetches: Fetches) -> None:
        self._home, self._session, self._registry, self._fetches = home, session, registry, fetches
        self._slots: dict[str, _Slot] = {}

    def register(self, agents: Iterable[Agent]) -> None:
        """Begin fetching every card. An agent whose entry or keys changed loses its route at once."""
        earlier, self._slots = self._slots, {}
        by_uid = {slot.watch.agent.entry.uid: slot.watch for slot in earlier.values()}
        for agent in agents:
            slot = earlier.get(agent.name)
            if slot is None or slot.watch.agent != agent:
                source = CardSource(agent, self._home, self._session, self._registry.limits)
                watch = CardWatch(source, self._registry, by_uid.get(agent.entry.uid))
                slot = _Slot(watch, Refresher(watch.refresh, self._fetches))
            self._slots[agent.name] = slot
            slot.refresher.begin()
        for name, slot in earlier.items():
            slot.watch.is_retired = self._slots.get(name) is not slot

    async def refresh_due(self) -> None:
        for slot in self._slots.values():
            has_lapsed = slot.watch.standing.route and slot.watch.link is None
            slot.refresher.begin_if_older(RETRY_SECONDS if has_lapsed else self._registry.limits.card_refresh_seconds)

    async def link(self, agent: Agent) -> Link:
        slot = self._slots.get(agent.name)
        if slot is None or slot.watch.agent != agent:
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, "The agent's entry has just changed.", retry_after=1)
        if slot.watch.link is None:
            await self._settle(slot)
        if link := slot.watch.link:
            return link
        standing = slot.watch.standing
        if standing.state == "unreachable":
            message = "The agent cannot be reached."
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, message, cause=standing.problem, retry_after=5)
        message = "The agent's card is not accepted, so it has no route. An admin can see why."
        raise Refusal(Reason.CARD_NOT_VERIFIED, message, cause=standing.problem or "its card or its key has lapsed")

    async def judged(self, agent: Agent) -> None:
        """Wait for the first look at its card, as after a start or a change to its entry."""
        if (slot := self._slots.get(agent.name)) and slot.watch.standing is NOT_FETCHED:
            await slot.refresher.settle()

    def standing(self, name: str) -> Standing:
        return self._slots[name].watch.standing if name in self._slots else NOT_FETCHED

    def has_route(self, name: str) -> bool:
        return name in self._slots and self._slots[name].watch.link is not None

    async def watch(self, name: str, *, refreshed: bool) -> CardWatch:
        if name not in self._slots:
            raise Refusal(Reason.NOT_FOUND, f"There is no agent {quoted(name)}.{did_you_mean(name, self._slots)}")
        slot = self._slots[name]
        if refreshed:
            slot.refresher.begin()
        await self._settle(slot)
        return slot.watch

    async def reports(self, *, refreshed: bool = True) -> list[dict[str, Any]]:
        slots = list(self._slots.values())
        if refreshed:
            await asyncio.gather(*map(self._settle, slots))
        return [slot.watch.report() for slot in slots]

    async def _settle(self, slot: _Slot) -> None:
        if slot.watch.link is None:
            has_just_lapsed = slot.watch.standing.route and slot.watch.good_until > time.time() - RETRY_SECONDS
            slot.refresher.begin_if_older(0 if has_just_lapsed else RETRY_SECONDS)
        await slot.refresher.settle()
