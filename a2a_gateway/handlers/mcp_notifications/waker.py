"""The stream waker lets notification streams sleep until something that they follow may have changed."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from a2a_gateway.analysis.recorded_calls import reads_time
from a2a_gateway.identity.principal import Principal
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.upstream.a2a.registry import AgentRegistry
from a2a_gateway.upstream.mcp.process_pool import NO_CALLER

LOOK_SECONDS = 0.4
_REVIEW_SECONDS = 60  # Nothing reports that a taint has expired, or that a rule's time has come.
_EVERYONE = NO_CALLER  # A process that is no one caller's may be any caller's to listen to.


class StreamWaker:
    """The stream waker looks once, for all streams, at what they have in common."""

    def __init__(self, active_policy: ActivePolicy, deny_list: DenyList, agents: AgentRegistry) -> None:
        self._active_policy, self._deny_list, self._agents = active_policy, deny_list, agents
        self._streams: dict[str, set[asyncio.Event]] = {}
        self._seen: object = None
        self._review_at = time.monotonic() + _REVIEW_SECONDS
        self.changes = 0
        """A number that grows whenever every caller's lists may have changed."""
        self.is_stopping = False

    @contextmanager
    def waking(self, principal: Principal, woken: asyncio.Event) -> Iterator[None]:
        """Set the event at each change that concerns everyone, this caller, or its subject or an actor."""
        uids = {_EVERYONE, principal.uid, *dict(principal.members)}
        for uid in uids:
            self._streams.setdefault(uid, set()).add(woken)
        try:
            yield
        finally:
            for uid in uids:
                self._streams[uid].remove(woken)
                if not self._streams[uid]:
                    del self._streams[uid]

    def wake(self, uid: str) -> None:
        for woken in self._streams.get(uid, ()):
            woken.set()

    def note_definitions(self, _server: str) -> None:
        """Have the next look report a change, so that a burst of changes causes one review."""
        self._seen = None

    async def look(self) -> None:
        if not self._streams:
            self._seen = None
            return
        revision = self._active_policy.revision
        cards = [(self._agents.card_status(each), self._agents.has_route(each)) for each in revision.agents]
        seen = revision.id, self._deny_list.locked_names, cards
        has_changed, self._seen = seen != self._seen, seen
        if is_due := time.monotonic() >= self._review_at:
            self._review_at = time.monotonic() + _REVIEW_SECONDS
            has_changed = has_changed or reads_time(revision)
        self.changes += has_changed
        if has_changed or is_due:
            self.wake(_EVERYONE)

    def stop(self) -> None:
        """End every notification stream, so that none keeps the gateway from stopping."""
        self.is_stopping = True
        self.wake(_EVERYONE)
