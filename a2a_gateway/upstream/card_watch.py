"""One agent's card over time: fetched, judged, recorded, and only then put in force."""

import asyncio
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from a2a_gateway import clock
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.cards import CardError
from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row
from a2a_gateway.upstream.admission import Route
from a2a_gateway.upstream.approvals import Approvals, CardRow, new_approval, read_approvals
from a2a_gateway.upstream.card_fetch import CardUnreachable
from a2a_gateway.upstream.card_source import CardSource
from a2a_gateway.upstream.credentials import Credentials
from a2a_gateway.upstream.refreshing import Fetches, Refresher
from a2a_gateway.upstream.signers import Signers
from a2a_gateway.upstream.standing import NOT_FETCHED, Standing, judge

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Link:
    """All that a call to an agent needs."""

    route: Route
    published: PublishedCard
    credentials: Credentials
    signers: Signers
    superseded: Collection[str]


@dataclass(frozen=True)
class Registry:
    """What every watch works with."""

    store: Store
    audit: AuditLog
    limits: Limits
    publish: Callable[[Route], PublishedCard]


class CardWatch:
    def __init__(self, source: CardSource, registry: Registry, fetches: Fetches, replaces: "CardWatch | None") -> None:
        self.agent, self._source, self._registry = source.agent, source, registry
        self.refresher = Refresher(self._refresh, fetches)
        # Shared, so that an approval which is being written is seen by whoever comes next.
        self._turn: asyncio.Lock = replaces._turn if replaces else asyncio.Lock()
        self._confirmed_at: float = replaces._confirmed_at if replaces else 0.0
        self.is_retired = False
        """Its entry is no longer in force, so nothing that it finds may be stored."""
        self._superseded: Collection[str] = ()
        self.standing = NOT_FETCHED
        self._link: Link | None = None
        self._served: bytes | None = None
        self.good_until = 0.0
        self._recorded: object = None

    @property
    def link(self) -> Link | None:
        """It lapses by the clock, whether or not a refresh has run."""
        return self._link if clock.now() < self.good_until else None

    def report(self) -> dict[str, Any]:
        return self.standing.report(self.agent) | {"keys": self._source.signers().report()}

    async def _refresh(self) -> None:
        async with self._turn:
            try:
                await self._fetch()
            except Refusal as refusal:
                log.error("the card of agent %s could not be recorded: %s", self.agent.name, refusal.cause)
            except Exception:
                log.exception("the card of agent %s could not be checked", self.agent.name)
                self.standing, self._link = Standing("refused", problem="checking its card failed; see the log"), None

    async def approved(self) -> CardRow | None:
        return (await read_approvals(self._registry.store, self.agent.entry.uid)).approved

    async def approve(self, digest: str, admin: Principal, decision_id: str) -> None:
        async with self._turn:
            pending = self.standing.pending
            if self.is_retired:
                raise GatewayError("Nothing was approved: the agent's entry has just changed")
            if pending is None or self._served is None or pending.content_digest != digest:
                waiting = f"the card that is waiting has the digest {pending.content_digest}" if pending else None
                raise GatewayError(f"Nothing was approved: {waiting or 'no changed card is waiting'}")
            record = self._record("ApproveCard", outcome="ok", details={"digest": digest, "decision_id": decision_id})
            record.name_principal(admin)
            row = new_approval(self.agent.entry.uid, digest, self._served)
            await self._registry.store.append(row, self._registry.audit.row(record), admitted=True)
            await self._review(outage=None, is_fresh=False)

    async def _fetch(self) -> None:
        await self._source.fetch_keys()
        try:
            self._served = await self._source.fetch_card()
        except CardUnreachable as error:
            # Being down does not undo a card that verified. Serving one that doesn't verify does.
            await self._review(outage=str(error), is_fresh=False)
        except CardError as error:
            self._served = None
            await self._put_in_force(Standing("refused", problem=str(error)), self._source.signers())
        else:
            await self._review(outage=None, is_fresh=True)

    async def _review(self, outage: str | None, *, is_fresh: bool) -> None:
        limits, signers = self._registry.limits, self._source.signers()
        if self._served is None:
            await self._put_in_force(Standing("unreachable", problem=outage), signers)
            return
        if self._link and self._link.signers.keys != signers.keys:
            self.good_until = 0  # A key that has gone must not wait for the store.
        is_vouched = self.agent.entry.vouched_digest
        approvals = Approvals() if is_vouched else await read_approvals(self._registry.store, self.agent.entry.uid)
        self._superseded = approvals.superseded
        standing = await asyncio.to_thread(judge, self.agent, self._served, signers, approvals, limits)
        if is_fresh and standing.is_current and standing.state != "refused":
            self._confirmed_at = clock.now()
        notes = [note for note in (standing.problem or standing.warning, outage, self._source.keys_problem) if note]
        if standing.route and clock.now() >= self._confirmed_at + limits.card_max_age_seconds:
            period = f"within card_max_age_seconds ({limits.card_max_age_seconds:g})"
            notes.insert(
                0, f"no current card was fetched {period if self._confirmed_at else 'since the gateway started'}"
            )
            standing = Standing("expired", pending=standing.pending)
        text = ". Also, ".join(notes) or None
        standing = replace(standing, warning=text) if standing.route else replace(standing, problem=text)
        await self._put_in_force(standing, signers)

    async def _put_in_force(self, standing: Standing, signers: Signers) -> None:
        """A route is taken away before that is recorded, and given only after."""
        route, registry, earlier = standing.route, self._registry, self._link
        if self.is_retired:
            return
        if route is None:
            self.standing, self._link = standing, None
        rows: list[Row] = []
        if route and standing.needs_storing and self._served:
            rows.append(new_approval(self.agent.entry.uid, route.content_digest, self._served))
        facts = {"state": standing.state} | ({"digest": route.card.digest, "kid": route.card.kid} if route else {})
        if standing.pending:
            facts["pending_digest"] = standing.pending.content_digest
        if facts != self._recorded:
            outcome, cause = "ok" if route else "failed", standing.problem or standing.warning
            rows.append(registry.audit.row(self._record("AdmitCard", outcome=outcome, cause=cause, details=facts)))
            if cause:
                log.warning("agent %s%s: %s", self.agent.name, "" if route else " has no route", cause)
        if rows:
            await registry.store.append(*rows, admitted=True)
        self._recorded = facts
        if route:
            superseded = {*self._superseded, *([earlier.route.content_digest] if earlier else [])} - {
                route.content_digest
            }
            # Signing again would change the ETag.
            is_same = earlier and earlier.route.content_digest == route.content_digest
            published = earlier.published if earlier and is_same else await asyncio.to_thread(registry.publish, route)
            self.standing, self._link = standing, Link(route, published, self._source.credentials, signers, superseded)
            too_old_at = self._confirmed_at + registry.limits.card_max_age_seconds
            self.good_until = min(too_old_at, self._source.keys_hold_until(signers))

    def _record(self, action: str, **fields: Any) -> Record:
        return Record(kind="event", action=action, resource=str(self.agent.entity), **fields)
