"""This module decides an agent's card status from the card that it serves and the approved one. It does no I/O."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from a2a_gateway.cards import CardError
from a2a_gateway.cards.document import read_card
from a2a_gateway.cards.versions import is_equivalent
from a2a_gateway.config.limits import Limits
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_approvals import ApprovedCardRow, CardApprovals
from a2a_gateway.upstream.a2a.signers import CardSignerKeys

CardState = Literal["verified", "vouched", "held", "blocked", "refused", "expired", "unreachable"]
MOST_ACCEPTED_CHANGES = 10_000  # Without an admin's approval. Each superseded digest stays in memory for good.


@dataclass(frozen=True)
class CardStatus:
    """A card status says whether an agent's card is accepted, with the resulting route or the problem."""

    state: CardState
    route: AgentRoute | None = None
    problem: str | None = None
    """Why the agent has no route."""
    warning: str | None = None
    """What needs an admin's attention although the agent has a route."""
    pending: AgentRoute | None = None
    """The route that the agent would get if an admin approved its changed card."""
    is_current: bool = True
    """False while the agent serves a superseded card, because fetching that does not renew the approved card."""
    needs_storing: bool = False
    """Whether the served card is to be stored as the approved one."""

    @classmethod
    def of(cls, route: AgentRoute) -> "CardStatus":
        return cls("vouched" if route.agent.entry.vouched_digest else "verified", route)

    @property
    def is_distrusted(self) -> bool:
        """Whether the card was rejected, as opposed to being unavailable."""
        return self.state in ("refused", "blocked")

    @cached_property
    def lock_names(self) -> frozenset[str]:
        return frozenset(f"key:{name}" for name in (self.route.signer_names if self.route else ()))

    def report(self, agent: RegisteredAgent) -> dict[str, Any]:
        """Describe the status for admins. Callers must not see it, because it names internal addresses."""
        entry = agent.entry
        report = {"name": agent.name, "uid": entry.uid, "url": entry.card_url or entry.url, "state": self.state}
        notes = {"warning": self.warning, "pending_digest": self.pending and self.pending.content_digest}
        if self.route is None:
            return report | notes | {"problem": self.problem}
        route, card = self.route, self.route.card
        call = {"call_url": route.url, "speaks": str(route.wire), "names_own_host": route.names_own_host}
        signature = {"kid": card.kid, "form": card.form, "digest": card.digest, "unsigned": card.unsigned}
        content = {"content_digest": route.content_digest, "findings": list(map(str, route.findings))}
        return {**report, **notes, **call, **signature, **content, "unreadable": route.unreadable, "card": card.card}


NOT_FETCHED = CardStatus("unreachable", problem="its card has not been fetched yet")


def evaluate_card(
    agent: RegisteredAgent, served: bytes, signers: CardSignerKeys, approvals: CardApprovals, limits: Limits
) -> CardStatus:
    """Verify a served card, compare it with the approved one, and apply the agent's `on_change` setting."""
    try:
        route = admit_agent(agent, served, signers, limits)
    except CardError as error:
        return CardStatus("refused", problem=str(error))
    entry, approved, digest = agent.entry, approvals.approved, route.content_digest
    if entry.vouched_digest:
        return _evaluate_unsigned(route, signers, approved, limits)
    if approved and digest == approved.digest:
        # A new signer's copy is stored, so that it can stay active if a change is held after the old key has gone.
        is_resigned = _signature_headers(served, limits) != _signature_headers(approved.served, limits)
        needs_storing = is_resigned or not _verifies(approved.served, signers, limits)
        return CardStatus("verified", route, needs_storing=needs_storing)
    is_superseded = digest in approvals.superseded
    is_expected = approved is None and entry.first_digest in (None, digest)
    has_room = len(approvals.superseded) < MOST_ACCEPTED_CHANGES
    if is_expected or (entry.on_change == "accept" and has_room and not is_superseded):
        return CardStatus("verified", route, needs_storing=True)

    pending = None if is_superseded else route
    change = (
        "it serves a superseded card, which is not accepted again; to go back, sign it with a new version"
        if is_superseded
        else _awaits_approval(agent)
    )
    if pending and not has_room and entry.on_change == "accept":
        change += f" (on_change accepts no more than {MOST_ACCEPTED_CHANGES} changes)"
    return _withhold(agent, pending, change, signers, approved, limits)


def _evaluate_unsigned(
    route: AgentRoute, signers: CardSignerKeys, approved: ApprovedCardRow | None, limits: Limits
) -> CardStatus:
    """Accept an unsigned card only if an admin pinned or approved it, whatever `on_change` says.

    An earlier card can be approved again, since it has no signer who could give it a new version.
    """
    agent = route.agent
    if approved is None and route.card.digest == agent.entry.vouched_digest:
        return CardStatus("vouched", route, needs_storing=True)
    if approved and is_equivalent(route.description, approved.description):
        with suppress(CardError):  # The route is the approved card's, so nothing of the served one is trusted.
            return CardStatus("vouched", admit_agent(agent, approved.served, signers, limits))
    return _withhold(agent, route, _awaits_approval(agent), signers, approved, limits)


def _awaits_approval(agent: RegisteredAgent) -> str:
    return f"its card has changed and awaits approval; see `a2a-gateway agent diff {agent.name}`"


def _withhold(
    agent: RegisteredAgent,
    pending: AgentRoute | None,
    change: str,
    signers: CardSignerKeys,
    approved: ApprovedCardRow | None,
    limits: Limits,
) -> CardStatus:
    """Return the status of an agent whose served card is not approved. `pending` is None if it cannot be."""
    if approved is None or agent.entry.on_change == "block":
        return CardStatus("blocked", problem=change, pending=pending)
    try:
        kept = admit_agent(agent, approved.served, signers, limits)
    except CardError as error:
        return CardStatus("blocked", problem=f"{change}. The approved card no longer holds: {error}", pending=pending)
    return CardStatus("held", kept, warning=change, pending=pending, is_current=pending is not None)


def _signature_headers(card: bytes, limits: Limits) -> list[Any]:
    _, signatures = read_card(card, max(len(card), limits.card_bytes))
    return [signature.get("protected") for signature in signatures if isinstance(signature, dict)]


def _verifies(card: bytes, signers: CardSignerKeys, limits: Limits) -> bool:
    try:
        signers.verify(card, limits)
    except CardError:
        return False
    return True
