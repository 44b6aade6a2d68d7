"""Seeing and approving a change to an agent's card."""

from typing import TypedDict

from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments
from a2a_gateway.cards.document import Card
from a2a_gateway.cards.verify import differences
from a2a_gateway.policy.vocabulary import APPROVE_CARD, READ_TRUST
from a2a_gateway.upstream.a2a.card_status import CardState


class Which(Arguments, kw_only=True):
    name: str
    """The agent's."""
    refresh: bool = True
    """Fetch its card first."""


class Approval(Arguments, kw_only=True):
    name: str
    """The agent's."""
    digest: str
    """That of the pending card, so that no other is approved in its place."""


class CardVersion(TypedDict):
    digest: str
    card: Card


class CardDiff(TypedDict):
    name: str
    state: CardState
    problem: str | None
    approved: CardVersion | None
    pending: CardVersion | None
    changed: list[str]
    """The paths of the members that differ."""
    findings: list[str]
    """The guard's, in the pending card."""


class ApprovedCard(TypedDict):
    name: str
    digest: str
    state: CardState


async def diff(context: AdminContext, which: Which) -> CardDiff:
    watcher = await context.admin.upstreams.agent_registry.watcher(which.name, refreshed=which.refresh)
    card_status, approved = watcher.card_status, await watcher.approved()
    before = approved.description if approved else {}
    after = card_status.pending.description if card_status.pending else before
    return {
        "name": which.name,
        "state": card_status.state,
        "problem": card_status.problem or card_status.warning,
        "approved": {"digest": approved.digest, "card": before} if approved else None,
        "pending": {"digest": card_status.pending.content_digest, "card": after} if card_status.pending else None,
        "changed": sorted({*differences(before, after, ""), *differences(after, before, "")}),
        "findings": list(map(str, card_status.pending.findings if card_status.pending else ())),
    }


async def approve(context: AdminContext, approval: Approval) -> ApprovedCard:
    watcher = await context.admin.upstreams.agent_registry.watcher(approval.name, refreshed=False)
    await watcher.approve(approval.digest, context.principal, context.permit.decision_id)
    return {"name": approval.name, "digest": approval.digest, "state": watcher.card_status.state}


OPERATIONS = (
    AdminOperation(
        "GET",
        "agents/diff",
        READ_TRUST,
        Which,
        diff,
        summary="Compare an agent's approved card with the one that waits",
    ),
    AdminOperation(
        "POST", "agents/approve", APPROVE_CARD, Approval, approve, summary="Approve an agent's changed card"
    ),
)
