"""Calls that policy permits only once an admin has approved them."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.gate.call import Call, InspectedCall
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.protocol.model import SendMessageRequest, TaskPushNotificationConfig
from a2a_gateway.state.approval_previews import ApprovalPreviews
from a2a_gateway.store.retention import superseded
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row

_MOST_NAMED = 8

ApprovalState = Literal["pending", "granted", "denied", "used"]


class ApprovalRow(Row, kw_only=True):
    """It holds a digest of the call, and none of its text."""

    TABLE = "approvals"
    KEY = ("id",)
    EXPIRED = "expires_at < {now} OR {superseded}"

    project_id: str
    id: str
    fingerprint: str
    owner_uid: str
    requester_uids: str
    """The subject's, its app's and each actor's, with spaces between. None of them may decide it."""
    principal: str
    action: str
    resource: str
    decision_id: str
    state: str
    expires_at: float


class CallApprovals:
    def __init__(self, store: Store, audit: AuditLog, limits: Limits, rows: Iterable[ApprovalRow]) -> None:
        self._store, self._audit, self._limits = store, audit, limits
        self._by_fingerprint = {row.fingerprint: row for row in rows}
        self.previews = ApprovalPreviews(limits.held_approval_bytes)

    @classmethod
    async def load(cls, store: Store, audit: AuditLog, limits: Limits) -> Self:
        clauses = f"WHERE expires_at > ? AND NOT ({superseded(ApprovalRow)}) AND state <> 'used' ORDER BY position"
        # A restore may have lost the row that says a grant was used.
        rows = await store.select(ApprovalRow, clauses, [clock.now()])
        first = store.epoch.first_position(ApprovalRow.TABLE)
        return cls(store, audit, limits, (row for row in rows if row.position >= first))

    @property
    def rows(self) -> list[ApprovalRow]:
        return [row for row in self._by_fingerprint.values() if _is_live(row)]

    async def grant_for(
        self, principal: Principal, call: Call, held: Sequence[AccessRequest], decision_id: str
    ) -> ApprovalRow:
        """The grant that covers this call. Without one it raises Refusal, and one is asked for."""
        whole = _as_json(call, call.content)
        digest = self._audit.digest("approval")
        digest.add(
            msgspec.json.encode(
                [principal.uid, [(each.action.name, str(each.resource)) for each in call.access_requests]]
            )
        )
        digest.add(whole)
        row = self._by_fingerprint.get(str(digest))
        row = row if row and _is_live(row) else None
        if row and row.state == "granted":
            return row
        if row and row.state == "denied":
            raise _refusal(Reason.APPROVAL_DENIED, "An admin has refused to approve this call.", row)
        shown, most = _as_json(call, _without_webhook_credentials(call.content)), self._limits.approval_bytes
        if len(shown) > most:
            raise over_limit("This call needs approval, and cannot be shown to an admin: it", "approval_bytes", most)
        row = row or await self._ask(principal, held, str(digest), decision_id)
        self.previews.put(row.id, row.owner_uid, shown)
        raise _refusal(
            Reason.APPROVAL_REQUIRED, f"Repeat this very call once an admin has granted the approval {row.id}.", row
        )

    async def use_up(self, grant: ApprovalRow) -> bool:
        """False if another call was first."""
        if self._by_fingerprint.get(grant.fingerprint) is not grant or not _is_live(grant):
            return False
        self.previews.remove(grant.id)
        await self.move(grant, "used")
        return True

    async def move(self, row: ApprovalRow, state: ApprovalState, *with_it: Row) -> ApprovalRow:
        """A grant counts only once it is durable. Any other change counts at once."""
        seconds = self._limits.approval_seconds if state == "granted" else self._limits.approval_wait_seconds
        moved = msgspec.structs.replace(row, state=state, expires_at=clock.now() + seconds)
        if state != "granted":
            self._by_fingerprint[row.fingerprint] = moved
        await self._store.append(moved, *with_it, admitted=True)
        if self._by_fingerprint.get(row.fingerprint) is row:
            self._by_fingerprint[row.fingerprint] = moved
        return moved

    async def drop_expired(self) -> None:
        self._by_fingerprint = {row.fingerprint: row for row in self.rows}
        self.previews.keep_only({row.id for row in self.rows})

    async def _ask(
        self, principal: Principal, held: Sequence[AccessRequest], fingerprint: str, decision_id: str
    ) -> ApprovalRow:
        most = self._limits.open_approvals
        if sum(row.owner_uid == principal.uid and row.state == "pending" for row in self.rows) >= most:
            message = f"This call needs approval, and its caller is over the limit open_approvals ({most})."
            raise Refusal(Reason.RATE_LIMITED, message, cause="over open_approvals", retry_after=60)
        app = principal.identity.client
        row = ApprovalRow(
            project_id=principal.project,
            id=secrets.token_hex(8),
            fingerprint=fingerprint,
            owner_uid=principal.uid,
            requester_uids=" ".join([*(uid for uid, _ in principal.members), *([app.uid] if app else [])]),
            principal=str(principal.entity),
            action=_listed(access_request.action.name for access_request in held),
            resource=_listed(str(access_request.resource) for access_request in held),
            decision_id=decision_id,
            state="pending",
            expires_at=0,
        )
        return await self.move(row, "pending")


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _is_live(row: ApprovalRow) -> bool:
    return row.state != "used" and clock.now() < row.expires_at


def _as_json(call: Call, content: object) -> bytes:
    """Without a message's id, which a retry changes. Sorted, because the SDKs send members in no fixed order."""
    if isinstance(content, SendMessageRequest):
        content = msgspec.structs.replace(content, message=msgspec.structs.replace(content.message, message_id=""))
    if isinstance(call, InspectedCall) and call.extensions:
        content = {"extensions": call.extensions, "request": content}
    return msgspec.json.encode(content, order="sorted")


def _without_webhook_credentials(content: object) -> object:
    if isinstance(content, TaskPushNotificationConfig):
        return msgspec.structs.replace(content, token="", authentication=None)
    if isinstance(content, SendMessageRequest) and (configuration := content.configuration):
        webhook = _without_webhook_credentials(configuration.task_push_notification_config)
        configuration = msgspec.structs.replace(configuration, task_push_notification_config=webhook)
        return msgspec.structs.replace(content, configuration=configuration)
    return content


def _refusal(reason: Reason, message: str, row: ApprovalRow) -> Refusal:
    return Refusal(reason, message, cause=f"approval {row.id} is {row.state}", metadata={"approvalId": row.id})
