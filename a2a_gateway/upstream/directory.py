"""Which agents have a route. Cards are fetched when a revision is applied, never for each call."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import aiohttp

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.cards import CardError
from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.upstream.admission import Agent, Route, admit
from a2a_gateway.upstream.card_fetch import CardUnreachable, fetch_card

log = logging.getLogger(__name__)

RETRY_SECONDS = 1  # The least time between fetches for an agent without a route, however many ask for it.


@dataclass(frozen=True)
class Standing:
    state: Literal["verified", "vouched", "refused", "unreachable"]
    route: Route | None = None
    problem: str | None = None

    @classmethod
    def of(cls, route: Route) -> "Standing":
        return cls("vouched" if route.agent.entry.vouched_digest else "verified", route)

    def report(self, agent: Agent) -> dict[str, Any]:
        """For admins only: it names internal addresses."""
        report = {"name": agent.name, "uid": agent.entry.uid, "url": agent.entry.url, "state": self.state}
        if self.route is None:
            return report | {"problem": self.problem}
        card = self.route.card
        found = {"kid": card.kid, "form": card.form, "digest": card.digest, "unsigned": card.unsigned}
        return report | {
            "call_url": self.route.url,
            "names_own_host": self.route.names_own_host,
            **found,
            "card": card.card,
        }


async def examine(session: aiohttp.ClientSession, agent: Agent, limits: Limits) -> Standing:
    try:
        served_card = await fetch_card(session, agent.entry.url, limits)
        route = await asyncio.to_thread(admit, agent, served_card, limits)
    except CardUnreachable as error:
        return Standing("unreachable", problem=str(error))
    except CardError as error:
        return Standing("refused", problem=str(error))
    return Standing.of(route)


@dataclass
class _Slot:
    agent: Agent
    standing: Standing
    published: PublishedCard | None = None
    fetching: asyncio.Task[None] | None = None
    retry_at: float = 0
    recorded: tuple[str, str | None] | None = None


class Directory:
    def __init__(
        self, session: aiohttp.ClientSession, limits: Limits, audit: AuditLog, publish: Callable[[Route], PublishedCard]
    ) -> None:
        self._session, self._limits, self._audit, self._publish = session, limits, audit, publish
        self._slots: dict[str, _Slot] = {}
        self._fetches: set[asyncio.Task[None]] = set()

    def register(self, agents: Iterable[Agent]) -> None:
        """Begin fetching every card. An agent whose entry or keys changed loses its route at once."""
        earlier, self._slots = self._slots, {}
        for agent in agents:
            slot = earlier.get(agent.name)
            if slot is None or slot.agent != agent:
                slot = _Slot(agent, Standing("unreachable", problem="its card has not been fetched yet"))
            self._slots[agent.name] = slot
            self._begin_fetch(slot)

    async def route(self, agent: Agent) -> tuple[Route, PublishedCard]:
        slot = self._slots.get(agent.name)
        if slot is None or slot.agent != agent:
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, "The agent's entry has just changed.", retry_after=1)
        if slot.published is None:
            await self._settle(slot)
        standing = slot.standing
        if standing.route and slot.published:
            return standing.route, slot.published
        if standing.state == "refused":
            message = "The agent's card was refused, so it has no route. An admin can see why."
            raise Refusal(Reason.CARD_NOT_VERIFIED, message, cause=standing.problem)
        raise Refusal(
            Reason.UPSTREAM_UNAVAILABLE, "The agent cannot be reached.", cause=standing.problem, retry_after=5
        )

    async def reports(self) -> list[dict[str, Any]]:
        slots = list(self._slots.values())
        await asyncio.gather(*map(self._settle, slots))
        return [slot.standing.report(slot.agent) for slot in slots]

    async def close(self) -> None:
        for fetch in self._fetches:
            fetch.cancel()
        await asyncio.gather(*self._fetches, return_exceptions=True)

    async def _settle(self, slot: _Slot) -> None:
        if slot.published is None and time.monotonic() >= slot.retry_at:
            self._begin_fetch(slot)
        if slot.fetching:
            await asyncio.shield(slot.fetching)

    def _begin_fetch(self, slot: _Slot) -> None:
        if slot.fetching is None or slot.fetching.done():
            slot.fetching = asyncio.create_task(self._fetch(slot))
            self._fetches.add(slot.fetching)
            slot.fetching.add_done_callback(self._fetches.discard)

    async def _fetch(self, slot: _Slot) -> None:
        try:
            standing = await examine(self._session, slot.agent, self._limits)
            published = await asyncio.to_thread(self._publish, standing.route) if standing.route else None
        except Exception:
            log.exception("the card of agent %s could not be checked", slot.agent.name)
            standing, published = Standing("refused", problem="checking its card failed; see the log"), None
        slot.retry_at = time.monotonic() + RETRY_SECONDS
        # Being down does not undo a card that verified. Serving one that doesn't verify does.
        if standing.state == "unreachable" and slot.published:
            return
        if standing.route is None:
            slot.standing, slot.published = standing, None
        try:
            await self._record_change(slot, standing)
        except Refusal:
            return
        slot.standing, slot.published = standing, published

    async def _record_change(self, slot: _Slot, standing: Standing) -> None:
        card = standing.route.card if standing.route else None
        summary = (standing.state, card.digest if card else None)
        if summary == slot.recorded:
            return
        record = Record(
            kind="event",
            action="AdmitCard",
            resource=str(slot.agent.entity),
            outcome="ok" if card else "failed",
            cause=standing.problem,
            details={"state": standing.state} | ({"digest": card.digest, "kid": card.kid} if card else {}),
        )
        await self._audit.write(record, admitted=True)
        slot.recorded = summary
        if standing.problem:
            log.warning("agent %s has no route: %s", slot.agent.name, standing.problem)
