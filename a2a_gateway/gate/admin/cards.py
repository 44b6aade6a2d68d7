"""Seeing and approving a change to an agent's card."""

from a2a_gateway.cards.verify import differences
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.policy.vocabulary import APPROVE_CARD, READ_TRUST


class Which(Arguments, kw_only=True):
    name: str
    refresh: bool = True


class Approval(Arguments, kw_only=True):
    name: str
    digest: str


async def diff(errand: Errand, which: Which) -> object:
    watch = await errand.admin.remotes.directory.watch(which.name, refreshed=which.refresh)
    standing, approved = watch.standing, await watch.approved()
    before = approved.description if approved else {}
    after = standing.pending.description if standing.pending else before
    return {
        "name": which.name,
        "state": standing.state,
        "problem": standing.problem or standing.warning,
        "approved": approved and {"digest": approved.digest, "card": before},
        "pending": standing.pending and {"digest": standing.pending.content_digest, "card": after},
        "changed": sorted({*differences(before, after, ""), *differences(after, before, "")}),
    }


async def approve(errand: Errand, approval: Approval) -> object:
    watch = await errand.admin.remotes.directory.watch(approval.name, refreshed=False)
    await watch.approve(approval.digest, errand.principal, errand.permit.decision_id)
    return {"name": approval.name, "digest": approval.digest, "state": watch.standing.state}


OPERATIONS = (
    Operation("GET", "agents/diff", READ_TRUST, Which, diff),
    Operation("POST", "agents/approve", APPROVE_CARD, Approval, approve),
)
