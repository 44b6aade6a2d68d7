"""Which agents have a route. Cards are fetched in the background, never for each call."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.text import did_you_mean, quoted
from a2a_gateway.upstream.admission import Agent
from a2a_gateway.upstream.card_source import CardSource
from a2a_gateway.upstream.card_watch import CardWatch, Link, Registry

RETRY_SECONDS = 1  # The least time between fetches for an agent without a route, however many ask for it.


@dataclass
class _Slot:
    watch: CardWatch
    fetching: asyncio.Task[None] | None = None
    fetched_at: float = float("-inf")
    is_outdated: bool = False


class Directory:
    def __init__(self, home: Path, session: aiohttp.ClientSession, registry: Registry) -> None:
        self._home, self._session, self._registry = home, session, registry
        self._slots: dict[str, _Slot] = {}
        self._fetches: set[asyncio.Task[None]] = set()

    def register(self, agents: Iterable[Agent]) -> None:
        """Begin fetching every card. An agent whose entry or keys changed loses its route at once."""
        earlier, self._slots = self._slots, {}
        by_uid = {slot.watch.agent.entry.uid: slot.watch for slot in earlier.values()}
        for agent in agents:
            slot = earlier.get(agent.name)
            if slot is None or slot.watch.agent != agent:
                source = CardSource(agent, self._home, self._session, self._registry.limits)
                slot = _Slot(CardWatch(source, self._registry, by_uid.get(agent.entry.uid)))
            self._slots[agent.name] = slot
            self._begin_fetch(slot, again=True)
        for name, slot in earlier.items():
            slot.watch.is_retired = self._slots.get(name) is not slot

    async def refresh_due(self) -> None:
        for slot in self._slots.values():
            has_lapsed = slot.watch.standing.route and slot.watch.link is None
            period = RETRY_SECONDS if has_lapsed else self._registry.limits.card_refresh_seconds
            if time.monotonic() >= slot.fetched_at + period:
                self._begin_fetch(slot)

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

    def has_route(self, name: str) -> bool:
        return name in self._slots and self._slots[name].watch.link is not None

    async def watch(self, name: str, *, refreshed: bool) -> CardWatch:
        if name not in self._slots:
            raise GatewayError(f"There is no agent {quoted(name)}.{did_you_mean(name, self._slots)}".rstrip("."))
        slot = self._slots[name]
        if refreshed:
            self._begin_fetch(slot, again=True)
        await self._settle(slot)
        return slot.watch

    async def reports(self) -> list[dict[str, Any]]:
        slots = list(self._slots.values())
        await asyncio.gather(*map(self._settle, slots))
        return [slot.watch.report() for slot in slots]

    async def close(self) -> None:
        for fetch in self._fetches:
            fetch.cancel()
        await asyncio.gather(*self._fetches, return_exceptions=True)

    async def _settle(self, slot: _Slot) -> None:
        has_just_lapsed = slot.watch.standing.route and slot.watch.good_until > time.time() - RETRY_SECONDS
        if slot.watch.link is None and (has_just_lapsed or time.monotonic() >= slot.fetched_at + RETRY_SECONDS):
            self._begin_fetch(slot)
        if slot.fetching:
            await asyncio.shield(slot.fetching)

    def _begin_fetch(self, slot: _Slot, *, again: bool = False) -> None:
        """With `again`, a fetch that is under way does not count: it may have begun before what is looked for."""
        if slot.fetching and not slot.fetching.done():
            slot.is_outdated |= again
            return
        slot.fetching = asyncio.create_task(self._fetch(slot))
        self._fetches.add(slot.fetching)
        slot.fetching.add_done_callback(self._fetches.discard)

    async def _fetch(self, slot: _Slot) -> None:
        slot.is_outdated = True
        while slot.is_outdated:
            slot.is_outdated = False
            await slot.watch.refresh()
            slot.fetched_at = time.monotonic()
