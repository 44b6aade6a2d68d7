"""Taint, and the approvals that it leads to."""

from collections import defaultdict
from typing import TypedDict, cast

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation, Timestamp
from a2a_gateway.gate.approvals import ApprovalRow, State
from a2a_gateway.gate.previews import excerpts
from a2a_gateway.policy.vocabulary import CLEAR_TAINT, DECIDE_APPROVAL, READ_APPROVALS, READ_TRUST
from a2a_gateway.text import did_you_mean, quoted, timestamp


class Whose(Arguments, kw_only=True):
    principal: str
    """As rules write it, or its bare name."""


class Which(Arguments, kw_only=True):
    id: str
    """The approval's."""


class Taint(TypedDict):
    principal: str
    source: str
    decision_id: str
    """That of the call that brought it."""
    until: Timestamp


class TaintList(TypedDict):
    taints: list[Taint]


class ClearedTaint(TypedDict):
    principal: str
    sources: list[str]


class Approval(TypedDict):
    id: str
    state: State
    principal: str
    through: list[str]
    """The actors, and any app, that make the call for the principal."""
    action: str
    resource: str
    decision_id: str
    """That of the call that asked for it."""
    expires_at: Timestamp


class ListedApproval(Approval):
    """An approval with enough of its call to tell it from the caller's others."""

    excerpt: str | None
    """The call's start, or the place where it differs from another. Null if the call is not in memory."""
    content_bytes: int | None


class ApprovalList(TypedDict):
    approvals: list[ListedApproval]


class ApprovalWithContent(Approval):
    content: str | None
    """The whole call. It is in memory only; while this is null, the approval cannot be granted."""


async def list_taints(errand: Errand, _: Arguments) -> TaintList:
    return {
        "taints": [
            {
                "principal": row.principal,
                "source": row.source,
                "decision_id": row.decision_id,
                "until": timestamp(row.until),
            }
            for row in errand.admin.taints.rows
        ]
    }


async def clear_taint(errand: Errand, whose: Whose) -> ClearedTaint:
    tainted = errand.admin.taints.rows
    rows = [row for row in tainted if whose.principal in (row.principal, _bare(row.principal))]
    if not rows:
        hint = did_you_mean(whose.principal, (_bare(row.principal) for row in tainted))
        raise Refusal(Reason.NOT_FOUND, f"{quoted(whose.principal)} is not tainted.{hint}")
    _require_another(errand, {row.uid for row in rows}, "A taint is cleared by someone other than its bearer.")
    await errand.admin.taints.clear(rows, errand.event("ClearTaint", rows[0].principal))
    return {"principal": rows[0].principal, "sources": [row.source for row in rows]}


async def list_approvals(errand: Errand, _: Arguments) -> ApprovalList:
    rows, previews = errand.admin.approvals.rows, errand.admin.approvals.previews
    alike: dict[tuple[str, str], list[bytes]] = defaultdict(list)
    for row in rows:
        if content := previews.get(row.id):
            alike[row.owner_uid, row.resource].append(content)
    found = {group: excerpts(contents) for group, contents in alike.items()}

    def listed(row: ApprovalRow) -> ListedApproval:
        content = previews.get(row.id)
        excerpt = found[row.owner_uid, row.resource][content] if content else None
        return {**_described(errand, row), "excerpt": excerpt, "content_bytes": len(content) if content else None}

    return {"approvals": [listed(row) for row in rows]}


async def show(errand: Errand, which: Which) -> ApprovalWithContent:
    row = _found(errand, which.id)
    content = errand.admin.approvals.previews.get(row.id)
    return {**_described(errand, row), "content": content.decode() if content else None}


async def grant(errand: Errand, which: Which) -> Approval:
    return await _decide(errand, which, "granted")


async def deny(errand: Errand, which: Which) -> Approval:
    return await _decide(errand, which, "denied")


async def _decide(errand: Errand, which: Which, state: State) -> Approval:
    row = _found(errand, which.id)
    if state == "granted":
        _require_another(
            errand, set(row.requester_uids.split()), "An approval cannot come from the one who asked for it."
        )
        if row.state != "pending":
            raise Refusal(Reason.INVALID_PARAMS, f"That approval is {row.state} already.")
        if errand.admin.approvals.previews.get(row.id) is None:
            message = (
                "That call cannot be shown, so it cannot be granted: a restart, a purge or the limit "
                "held_approval_bytes took it out of memory. Have the caller repeat it."
            )
            raise Refusal(Reason.INVALID_PARAMS, message, cause="its content is not in memory")
    record = errand.event("GrantApproval" if state == "granted" else "DenyApproval", row.resource)
    record.details |= {"approval": row.id, "for": row.principal}
    return _described(errand, await errand.admin.approvals.move(row, state, errand.admin.audit.row(record)))


def _require_another(errand: Errand, uids: set[str], message: str) -> None:
    if not uids.isdisjoint(uid for uid, _ in errand.principal.members):
        raise Refusal(Reason.POLICY_DENIED, message, cause="it is about the admin who asks")


def _found(errand: Errand, approval_id: str) -> ApprovalRow:
    for row in errand.admin.approvals.rows:
        if row.id == approval_id:
            return row
    raise Refusal(Reason.NOT_FOUND, f"There is no approval {quoted(approval_id)}; it may have expired or been used.")


def _described(errand: Errand, row: ApprovalRow) -> Approval:
    others, clients = row.requester_uids.split()[1:], errand.admin.in_force.revision.clients
    names = {client.entry.uid: f'Client::"{name}"' for name, client in clients.items()} if others else {}
    return {
        "id": row.id,
        "state": cast(State, row.state),
        "principal": row.principal,
        "through": [names.get(uid, "a client that has been removed") for uid in others],
        "action": row.action,
        "resource": row.resource,
        "decision_id": row.decision_id,
        "expires_at": timestamp(row.expires_at),
    }


def _bare(principal: str) -> str:
    return principal.partition('::"')[2][:-1]


OPERATIONS = (
    Operation("GET", "taints", READ_TRUST, Arguments, list_taints, summary="List the tainted callers"),
    Operation("POST", "taints/clear", CLEAR_TAINT, Whose, clear_taint, summary="Clear a caller's taint"),
    Operation("GET", "approvals", READ_APPROVALS, Arguments, list_approvals, summary="List the approvals"),
    Operation(
        "GET", "approvals/show", READ_APPROVALS, Which, show, summary="Show an approval, with the call that it is for"
    ),
    Operation(
        "POST",
        "approvals/grant",
        DECIDE_APPROVAL,
        Which,
        grant,
        also_needs=(READ_APPROVALS,),
        summary="Approve a call that waits",
    ),
    Operation("POST", "approvals/deny", DECIDE_APPROVAL, Which, deny, summary="Refuse a call that waits"),
)
