"""An agent's standing, given the card that it serves and the one that is approved. No I/O."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from a2a_gateway.cards import CardError
from a2a_gateway.cards.document import read_card
from a2a_gateway.config.limits import Limits
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_approvals import CardApprovals
from a2a_gateway.upstream.a2a.signers import CardSignerKeys

CardState = Literal["verified", "vouched", "held", "blocked", "refused", "expired", "unreachable"]
MOST_ACCEPTED_CHANGES = 10_000  # Without an admin. Each superseded card's digest stays in memory for good.


@dataclass(frozen=True)
class CardStatus:
    state: CardState
    route: AgentRoute | None = None
    problem: str | None = None
    """Why there is no route."""
    warning: str | None = None
    """What an admin should see to, although there is one."""
    pending: AgentRoute | None = None
    """The route that approval would give."""
    is_current: bool = True
    """False while the agent serves a superseded card, which does not make the approved one any younger."""
    needs_storing: bool = False

    @classmethod
    def of(cls, route: AgentRoute) -> "CardStatus":
        return cls("vouched" if route.agent.entry.vouched_digest else "verified", route)

    @property
    def is_distrusted(self) -> bool:
        """As against only out of reach."""
        return self.state in ("refused", "blocked")

    @cached_property
    def lock_names(self) -> frozenset[str]:
        return frozenset(f"key:{name}" for name in (self.route.signer_names if self.route else ()))

    def report(self, agent: RegisteredAgent) -> dict[str, Any]:
        """For admins only: it names internal addresses."""
        report = {"name": agent.name, "uid": agent.entry.uid, "url": agent.entry.url, "state": self.state}
        notes = {"warning": self.warning, "pending_digest": self.pending and self.pending.content_digest}
        if self.route is None:
            return report | notes | {"problem": self.problem}
        card = self.route.card
        found: dict[str, Any] = {"kid": card.kid, "form": card.form, "digest": card.digest, "unsigned": card.unsigned}
        call = {"call_url": self.route.url, "speaks": str(self.route.wire), "names_own_host": self.route.names_own_host}
        found["content_digest"] = self.route.content_digest
        found["findings"] = list(map(str, self.route.findings))
        return report | notes | call | found | {"card": card.card}


NOT_FETCHED = CardStatus("unreachable", problem="its card has not been fetched yet")


def evaluate_card(
    agent: RegisteredAgent, served: bytes, signers: CardSignerKeys, approvals: CardApprovals, limits: Limits
) -> CardStatus:
    try:
        route = admit_agent(agent, served, signers, limits)
    except CardError as error:
        return CardStatus("refused", problem=str(error))
    entry, approved, digest = agent.entry, approvals.approved, route.content_digest
    if entry.vouched_digest:
        return CardStatus.of(route)
    if approved and digest == approved.digest:
        # A new signer's copy is kept, to stay in force if a change is held after the old key has gone.
        is_resigned = _signature_headers(served, limits) != _signature_headers(approved.served, limits)
        return CardStatus(
            "verified", route, needs_storing=is_resigned or not _verifies(approved.served, signers, limits)
        )
    is_superseded = digest in approvals.superseded
    is_expected = approved is None and entry.first_digest in (None, digest)
    has_room = len(approvals.superseded) < MOST_ACCEPTED_CHANGES
    if is_expected or (entry.on_change == "accept" and has_room and not is_superseded):
        return CardStatus("verified", route, needs_storing=True)

    pending = None if is_superseded else route
    change = (
        "it serves a superseded card, which is not accepted again; to go back, sign it with a new version"
        if is_superseded
        else f"its card has changed and awaits approval; see `a2a-gateway agent diff {agent.name}`"
    )
    if pending and not has_room and entry.on_change == "accept":
        change += f" (on_change accepts no more than {MOST_ACCEPTED_CHANGES} changes)"
    if approved is None or entry.on_change == "block":
        return CardStatus("blocked", problem=change, pending=pending)
    try:
        kept = admit_agent(agent, approved.served, signers, limits)
    except CardError as error:
        return CardStatus("blocked", problem=f"{change}. The approved card no longer holds: {error}", pending=pending)
    return CardStatus("held", kept, warning=change, pending=pending, is_current=not is_superseded)


def _signature_headers(card: bytes, limits: Limits) -> list[Any]:
    _, signatures = read_card(card, max(len(card), limits.card_bytes))
    return [signature.get("protected") for signature in signatures if isinstance(signature, dict)]


def _verifies(card: bytes, signers: CardSignerKeys, limits: Limits) -> bool:
    try:
        signers.verify(card, limits)
    except CardError:
        return False
    return True
