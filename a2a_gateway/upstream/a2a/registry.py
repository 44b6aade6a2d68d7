"""The agent registry knows which agents have a route. It fetches cards in the background, not for each call."""

import asyncio
from collections.abc import Callable, Iterable

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.card_approvals import ApprovedCardRow
from a2a_gateway.upstream.a2a.card_status import NOT_FETCHED, CardStatus
from a2a_gateway.upstream.a2a.card_watcher import AgentCardWatcher, AgentTarget
from a2a_gateway.upstream.change_notices import UpstreamChangeRow
from a2a_gateway.upstream.health import await_checks
from a2a_gateway.upstream.refresh import RETRY_SECONDS


class AgentRegistry:
    """The agent registry has a card watcher for each agent in the active revision, and gives calls their targets."""

    def __init__(self, new_watcher: Callable[[RegisteredAgent], AgentCardWatcher], limits: Limits) -> None:
        self._new_watcher, self._limits = new_watcher, limits
        self._watchers: dict[str, AgentCardWatcher] = {}

    def register(self, agents: Iterable[RegisteredAgent]) -> None:
        """Begin fetching every card. An agent whose entry or keys changed loses its route at once."""
        earlier, self._watchers = self._watchers, {}
        by_uid = {watcher.agent.entry.uid: watcher for watcher in earlier.values()}
        for agent in agents:
            watcher = earlier.get(agent.name)
            if watcher is None or watcher.agent != agent:
                watcher = self._new_watcher(agent)
                if agent.entry.uid in by_uid:
                    watcher.take_over(by_uid[agent.entry.uid])
            self._watchers[agent.name] = watcher
            watcher.refresher.begin()
        for name, watcher in earlier.items():
            watcher.is_retired = self._watchers.get(name) is not watcher

    def note_approval(self, row: ApprovedCardRow) -> None:
        for watcher in self._watchers.values():
            watcher.note_approval(row)

    def note_change(self, row: UpstreamChangeRow) -> None:
        for watcher in self._watchers.values():
            watcher.notices.note(row)

    async def refresh_due(self) -> None:
        for watcher in self._watchers.values():
            has_lapsed = watcher.card_status.route and watcher.target is None
            watcher.refresher.begin_if_older(RETRY_SECONDS if has_lapsed else self._limits.card_refresh_seconds)

    def ready_target(self, agent: RegisteredAgent) -> AgentTarget | None:
        """Return the agent's target, or None if `target` would have to wait or refuse."""
        watcher = self._watchers.get(agent.name)
        if watcher and (watcher.agent is agent or watcher.agent == agent) and not watcher.is_behind:
            return watcher.target
        return None

    async def target(self, agent: RegisteredAgent) -> AgentTarget:
        """Return the agent's target, after fetching its card again if it has none. Raises Refusal."""
        watcher = self._watchers.get(agent.name)
        if watcher is None or watcher.agent != agent:
            raise Refusal(Reason.UPSTREAM_UNAVAILABLE, "The agent's entry has just changed.", retry_after=1)
        if watcher.target is None or watcher.is_behind:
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
        """Wait until the card has been fetched since a start, a change of entry, or news from another replica."""
        if (watcher := self._watchers.get(agent.name)) and (watcher.card_status is NOT_FETCHED or watcher.is_behind):
            await watcher.refresher.settle()

    def card_status(self, name: str) -> CardStatus:
        return self._watchers[name].card_status if name in self._watchers else NOT_FETCHED

    def has_route(self, name: str) -> bool:
        return name in self._watchers and self._watchers[name].target is not None

    def named(self, name: str) -> AgentCardWatcher:
        if name not in self._watchers:
            raise Refusal(Reason.NOT_FOUND, f"There is no agent {quoted(name)}.{did_you_mean(name, self._watchers)}")
        return self._watchers[name]

    async def watcher(self, name: str, *, refreshed: bool) -> AgentCardWatcher:
        watcher = self.named(name)
        if refreshed:
            watcher.refresher.begin()
        await self._settle(watcher)
        return watcher

    async def watchers(self, *, refreshed: bool = True, checked: bool = False) -> list[AgentCardWatcher]:
        watchers = list(self._watchers.values())
        if refreshed:
            await asyncio.gather(*map(self._settle, watchers))
        if checked:
            await self.check(watchers)
        return watchers

    async def check(self, watchers: Iterable[AgentCardWatcher]) -> None:
        await await_checks([watcher.begin_check() for watcher in watchers], self._limits.health_check_seconds)

    async def _settle(self, watcher: AgentCardWatcher) -> None:
        if watcher.target is None:
            has_just_lapsed = watcher.card_status.route and watcher.good_until > clock.now() - RETRY_SECONDS
            watcher.refresher.begin_if_older(0 if has_just_lapsed else RETRY_SECONDS)
        await watcher.refresher.settle()
