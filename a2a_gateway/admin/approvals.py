"""Taint, and the approvals that it leads to."""

from collections import defaultdict
from typing import TypedDict, cast

from a2a_gateway._lib.text import did_you_mean, quoted, timestamp
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import CLEAR_TAINT, DECIDE_APPROVAL, READ_APPROVALS, READ_TRUST
from a2a_gateway.state.approval_previews import excerpts
from a2a_gateway.state.call_approvals import ApprovalRow, ApprovalState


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
    state: ApprovalState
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


async def list_taints(context: AdminContext, _: Arguments) -> TaintList:
    return {
        "taints": [
            {
                "principal": row.principal,
                "source": row.source,
                "decision_id": row.decision_id,
                "until": timestamp(row.until),
            }
            for row in context.admin.taints.rows
        ]
    }


async def clear_taint(context: AdminContext, whose: Whose) -> ClearedTaint:
    tainted = context.admin.taints.rows
    rows = [row for row in tainted if whose.principal in (row.principal, _bare(row.principal))]
    if not rows:
        hint = did_you_mean(whose.principal, (_bare(row.principal) for row in tainted))
        raise Refusal(Reason.NOT_FOUND, f"{quoted(whose.principal)} is not tainted.{hint}")
    _require_another(context, {row.uid for row in rows}, "A taint is cleared by someone other than its bearer.")
    await context.admin.taints.clear(rows, context.event("ClearTaint", rows[0].principal))
    return {"principal": rows[0].principal, "sources": [row.source for row in rows]}


async def list_approvals(context: AdminContext, _: Arguments) -> ApprovalList:
    rows, previews = context.admin.approvals.rows, context.admin.approvals.previews
    alike: dict[tuple[str, str], list[bytes]] = defaultdict(list)
    for row in rows:
        if content := previews.get(row.id):
            alike[row.owner_uid, row.resource].append(content)
    found = {group: excerpts(contents) for group, contents in alike.items()}

    def listed(row: ApprovalRow) -> ListedApproval:
        content = previews.get(row.id)
        excerpt = found[row.owner_uid, row.resource][content] if content else None
        return {**_described(context, row), "excerpt": excerpt, "content_bytes": len(content) if content else None}

    return {"approvals": [listed(row) for row in rows]}


async def show(context: AdminContext, which: Which) -> ApprovalWithContent:
    row = _found(context, which.id)
    content = context.admin.approvals.previews.get(row.id)
    return {**_described(context, row), "content": content.decode() if content else None}


async def grant(context: AdminContext, which: Which) -> Approval:
    return await _decide(context, which, "granted")


async def deny(context: AdminContext, which: Which) -> Approval:
    return await _decide(context, which, "denied")


async def _decide(context: AdminContext, which: Which, state: ApprovalState) -> Approval:
    row = _found(context, which.id)
    if state == "granted":
        _require_another(
            context, set(row.requester_uids.split()), "An approval cannot come from the one who asked for it."
        )
        if row.state != "pending":
            raise Refusal(Reason.INVALID_PARAMS, f"That approval is {row.state} already.")
        if context.admin.approvals.previews.get(row.id) is None:
            message = (
                "That call cannot be shown, so it cannot be granted: a restart, a purge or the limit "
                "held_approval_bytes took it out of memory. Have the caller repeat it."
            )
            raise Refusal(Reason.INVALID_PARAMS, message, cause="its content is not in memory")
    record = context.event("GrantApproval" if state == "granted" else "DenyApproval", row.resource)
    record.details |= {"approval": row.id, "for": row.principal}
    return _described(context, await context.admin.approvals.move(row, state, context.admin.audit.row(record)))


def _require_another(context: AdminContext, uids: set[str], message: str) -> None:
    if not uids.isdisjoint(uid for uid, _ in context.principal.members):
        raise Refusal(Reason.POLICY_DENIED, message, cause="it is about the admin who asks")


def _found(context: AdminContext, approval_id: str) -> ApprovalRow:
    for row in context.admin.approvals.rows:
        if row.id == approval_id:
            return row
    raise Refusal(Reason.NOT_FOUND, f"There is no approval {quoted(approval_id)}; it may have expired or been used.")


def _described(context: AdminContext, row: ApprovalRow) -> Approval:
    others, clients = row.requester_uids.split()[1:], context.admin.in_force.revision.clients
    names = {client.entry.uid: f'Client::"{name}"' for name, client in clients.items()} if others else {}
    return {
        "id": row.id,
        "state": cast(ApprovalState, row.state),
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
    AdminOperation("GET", "taints", READ_TRUST, Arguments, list_taints, summary="List the tainted callers"),
    AdminOperation("POST", "taints/clear", CLEAR_TAINT, Whose, clear_taint, summary="Clear a caller's taint"),
    AdminOperation("GET", "approvals", READ_APPROVALS, Arguments, list_approvals, summary="List the approvals"),
    AdminOperation(
        "GET", "approvals/show", READ_APPROVALS, Which, show, summary="Show an approval, with the call that it is for"
    ),
    AdminOperation(
        "POST",
        "approvals/grant",
        DECIDE_APPROVAL,
        Which,
        grant,
        also_needs=(READ_APPROVALS,),
        summary="Approve a call that waits",
    ),
    AdminOperation("POST", "approvals/deny", DECIDE_APPROVAL, Which, deny, summary="Refuse a call that waits"),
)
