"""One agent's card over time: fetched, judged, recorded, and only then put in force."""

import asyncio
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from a2a_gateway._lib import clock
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.cards import CardError
from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row
from a2a_gateway.upstream.a2a.admission import AgentRoute
from a2a_gateway.upstream.a2a.card_approvals import ApprovedCardRow, CardApprovals, new_approval, read_approvals
from a2a_gateway.upstream.a2a.card_fetcher import AgentCardFetcher
from a2a_gateway.upstream.a2a.card_status import NOT_FETCHED, CardStatus, evaluate_card
from a2a_gateway.upstream.a2a.signers import CardSignerKeys
from a2a_gateway.upstream.credentials import UpstreamCredentials
from a2a_gateway.upstream.fetch import FetchError
from a2a_gateway.upstream.refresh import BackgroundRefresher, BackgroundTasks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentTarget:
    """All that a call to an agent needs."""

    route: AgentRoute
    published: PublishedCard
    credentials: UpstreamCredentials
    signers: CardSignerKeys
    superseded: Collection[str]


@dataclass(frozen=True)
class Registry:
    """What every watch works with."""

    store: Store
    audit: AuditLog
    limits: Limits
    publish: Callable[[AgentRoute], PublishedCard]


class AgentCardWatcher:
    def __init__(
        self,
        source: AgentCardFetcher,
        registry: Registry,
        fetches: BackgroundTasks,
        replaces: "AgentCardWatcher | None",
    ) -> None:
        self.agent, self._source, self._registry = source.agent, source, registry
        self.refresher = BackgroundRefresher(self._refresh, fetches)
        # Shared, so that an approval which is being written is seen by whoever comes next.
        self._turn: asyncio.Lock = replaces._turn if replaces else asyncio.Lock()
        self._confirmed_at: float = replaces._confirmed_at if replaces else 0.0
        self.is_retired = False
        """Its entry is no longer in force, so nothing that it finds may be stored."""
        self._superseded: Collection[str] = ()
        self.card_status = NOT_FETCHED
        self._target: AgentTarget | None = None
        self._served: bytes | None = None
        self.good_until = 0.0
        self._recorded: object = None

    @property
    def target(self) -> AgentTarget | None:
        """It lapses by the clock, whether or not a refresh has run."""
        return self._target if clock.now() < self.good_until else None

    def report(self) -> dict[str, Any]:
        return self.card_status.report(self.agent) | {"keys": self._source.signers().report()}

    async def _refresh(self) -> None:
        async with self._turn:
            try:
                await self._fetch()
            except Refusal as refusal:
                log.error("the card of agent %s could not be recorded: %s", self.agent.name, refusal.cause)
            except Exception:
                log.exception("the card of agent %s could not be checked", self.agent.name)
                self.card_status, self._target = (
                    CardStatus("refused", problem="checking its card failed; see the log"),
                    None,
                )

    async def approved(self) -> ApprovedCardRow | None:
        return (await read_approvals(self._registry.store, self.agent.entry.uid)).approved

    async def approve(self, digest: str, admin: Principal, decision_id: str) -> None:
        async with self._turn:
            pending = self.card_status.pending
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
        except FetchError as error:
            # Being down does not undo a card that verified. Serving one that doesn't verify does.
            await self._review(outage=str(error), is_fresh=False)
        except CardError as error:
            self._served = None
            await self._put_in_force(CardStatus("refused", problem=str(error)), self._source.signers())
        else:
            await self._review(outage=None, is_fresh=True)

    async def _review(self, outage: str | None, *, is_fresh: bool) -> None:
        limits, signers = self._registry.limits, self._source.signers()
        if self._served is None:
            await self._put_in_force(CardStatus("unreachable", problem=outage), signers)
            return
        if self._target and self._target.signers.keys != signers.keys:
            self.good_until = 0  # A key that has gone must not wait for the store.
        is_vouched = self.agent.entry.vouched_digest
        approvals = CardApprovals() if is_vouched else await read_approvals(self._registry.store, self.agent.entry.uid)
        self._superseded = approvals.superseded
        card_status = await asyncio.to_thread(evaluate_card, self.agent, self._served, signers, approvals, limits)
        if is_fresh and card_status.is_current and card_status.state != "refused":
            self._confirmed_at = clock.now()
        notes = [
            note for note in (card_status.problem or card_status.warning, outage, self._source.keys_problem) if note
        ]
        if card_status.route and clock.now() >= self._confirmed_at + limits.card_max_age_seconds:
            period = f"within card_max_age_seconds ({limits.card_max_age_seconds:g})"
            notes.insert(
                0, f"no current card was fetched {period if self._confirmed_at else 'since the gateway started'}"
            )
            card_status = CardStatus("expired", pending=card_status.pending)
        text = ". Also, ".join(notes) or None
        card_status = replace(card_status, warning=text) if card_status.route else replace(card_status, problem=text)
        await self._put_in_force(card_status, signers)

    async def _put_in_force(self, card_status: CardStatus, signers: CardSignerKeys) -> None:
        """A route is taken away before that is recorded, and given only after."""
        route, registry, earlier = card_status.route, self._registry, self._target
        if self.is_retired:
            return
        if route is None:
            self.card_status, self._target = card_status, None
        rows: list[Row] = []
        if route and card_status.needs_storing and self._served:
            rows.append(new_approval(self.agent.entry.uid, route.content_digest, self._served))
        facts = {"state": card_status.state} | ({"digest": route.card.digest, "kid": route.card.kid} if route else {})
        if card_status.pending:
            facts["pending_digest"] = card_status.pending.content_digest
        if facts != self._recorded:
            outcome, cause = "ok" if route else "failed", card_status.problem or card_status.warning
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
            self.card_status, self._target = (
                card_status,
                AgentTarget(route, published, self._source.credentials, signers, superseded),
            )
            too_old_at = self._confirmed_at + registry.limits.card_max_age_seconds
            self.good_until = min(too_old_at, self._source.keys_hold_until(signers))

    def _record(self, action: str, **fields: Any) -> Record:
        return Record(kind="event", action=action, resource=str(self.agent.entity), **fields)
