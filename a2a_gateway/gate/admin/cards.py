"""Seeing and approving a change to an agent's card."""

from typing import TypedDict

from a2a_gateway.cards.document import Card
from a2a_gateway.cards.verify import differences
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.policy.vocabulary import APPROVE_CARD, READ_TRUST
from a2a_gateway.upstream.standing import State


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
    state: State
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
    state: State


async def diff(errand: Errand, which: Which) -> CardDiff:
    watch = await errand.admin.remotes.directory.watch(which.name, refreshed=which.refresh)
    standing, approved = watch.standing, await watch.approved()
    before = approved.description if approved else {}
    after = standing.pending.description if standing.pending else before
    return {
        "name": which.name,
        "state": standing.state,
        "problem": standing.problem or standing.warning,
        "approved": {"digest": approved.digest, "card": before} if approved else None,
        "pending": {"digest": standing.pending.content_digest, "card": after} if standing.pending else None,
        "changed": sorted({*differences(before, after, ""), *differences(after, before, "")}),
        "findings": list(map(str, standing.pending.findings if standing.pending else ())),
    }


async def approve(errand: Errand, approval: Approval) -> ApprovedCard:
    watch = await errand.admin.remotes.directory.watch(approval.name, refreshed=False)
    await watch.approve(approval.digest, errand.principal, errand.permit.decision_id)
    return {"name": approval.name, "digest": approval.digest, "state": watch.standing.state}


OPERATIONS = (
    Operation(
        "GET",
        "agents/diff",
        READ_TRUST,
        Which,
        diff,
        summary="Compare an agent's approved card with the one that waits",
    ),
    Operation("POST", "agents/approve", APPROVE_CARD, Approval, approve, summary="Approve an agent's changed card"),
)
