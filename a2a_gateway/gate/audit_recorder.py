"""One call's audit records: its decision, and for a permitted call its result."""

from collections.abc import Sequence
from typing import Any

import msgspec

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call, Exchange
from a2a_gateway.guard.findings import Finding
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.engine import PolicyDecision
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.reload.shadow import ShadowEvaluator
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.export import ExportFile
from a2a_gateway.store.transaction import Transaction

_BEFORE_THE_RATE = ("authenticate", "limit")  # The stages whose refusals no rate holds back.
_MOST_DEMANDS_NAMED = 8  # Keeps a record to a few KB. Each record that a commit writes names its decision anyway.


class AuditRecorder:
    def __init__(self, audit: AuditLog, exchange: Exchange, shadow: ShadowEvaluator) -> None:
        self.decision_id, self.stage = exchange.decision_id, ""
        self.details: dict[str, Any] = {}
        """For the result's record."""
        self.content_bytes = 0
        self._audit, self._shadow, self._observation = audit, shadow, exchange.observation
        self._exchange = exchange
        self._decision = Record(kind="decision", id=self.decision_id, address=exchange.address, via=exchange.via)
        self._reply_digest = audit.digest(self.decision_id)
        self._replies, self._streams = 0, False
        # Each is set before its record is awaited: a queued record lands even if this call is cancelled.
        self._allowed = self._closed = False

    def identify(self, principal: Principal, revision: Revision) -> None:
        self._decision.revision = revision.id
        self._decision.name_principal(principal)

    def name_roughly(self, call: Call) -> None:
        """Until the guard has seen it, a name that the caller chose may be a secret."""
        access_request = call.access_requests[0]
        self._name(
            AccessRequest(access_request.action, next(iter(access_request.resource.parents), access_request.resource))
        )

    def begin_again(self, call: Call) -> None:
        self._name(call.access_requests[0])
        self._decision.rules, self._decision.details = [], {}

    def note_situation(self, principal: Principal, approval_id: str | None) -> None:
        self._decision.tainted_by, self._decision.approval = list(principal.request_context.tainted_by), approval_id

    def describe(self, call: Call, findings: Sequence[Finding]) -> None:
        self.begin_again(call)
        self._streams = call.streams
        self._decision.findings = sorted(set(map(str, findings)))
        if call.content is not None:
            digest = self._audit.digest(self._decision.id)
            digest.add(content := msgspec.json.encode(call.content))
            self.content_bytes = len(content)
            self._decision.request_digest = str(digest)

    def note_verdict(self, access_request: AccessRequest, policy_decision: PolicyDecision | None) -> None:
        """A refusal's record names the demand that was refused; an allowed call's names the others too."""
        decision = self._decision
        if policy_decision is None or not policy_decision.allowed:
            self._name(access_request)
            decision.rules, decision.details = list(policy_decision.rules if policy_decision else ()), {}
            return
        decision.rules = sorted({*decision.rules, *policy_decision.rules})
        if (access_request.action.name, str(access_request.resource)) != (decision.action, decision.resource):
            if len(also := decision.details.setdefault("also", [])) < _MOST_DEMANDS_NAMED:
                also.append([access_request.action.name, str(access_request.resource)])
            else:
                decision.details["and_more"] = decision.details.get("and_more", 0) + 1

    async def note_dissent(
        self, revision: Revision, principal: Principal, access_requests: Sequence[AccessRequest]
    ) -> None:
        self._decision.shadow = await self._shadow.dissent(revision, principal, access_requests)

    def note_dissent_on_extra(self, revision: Revision, principal: Principal, access_request: AccessRequest) -> None:
        self._decision.shadow = self._decision.shadow or self._shadow.dissent_on(revision, principal, access_request)

    def note_event(self, event: object) -> None:
        self._replies += 1
        if isinstance(event, ExportFile):
            event = {"rows": event.rows, "sha256": event.sha256}
            self.details |= event
        self._reply_digest.add(msgspec.json.encode(event))

    async def allow(self) -> None:
        self._allowed = True
        try:
            await self._write(msgspec.structs.replace(self._decision, outcome="allow"))
        except Refusal:
            self._allowed = False
            raise
        self._observation.note_permitted(streams=self._streams)

    async def finish(self, reply: object, changes: Transaction) -> None:
        if reply is not None and not self._is_anonymous:
            self.note_event(reply)
        self._observation.note(result := self._result(outcome="ok"))
        if not self._is_anonymous:
            changes.add(self._audit.row(result))
        self._closed = True
        await changes.commit()

    async def refuse(self, refusal: Refusal) -> Refusal:
        """Record the refusal. Returns what the caller must hear: that, or that it could not be recorded."""
        record = self._failure(refusal.reason.name, refusal.cause)
        self._closed = True
        if refusal.reason is Reason.DISK_FULL:  # A record of each would use up the reserve.
            self._observation.note(record, is_only_counted=True)
            self._exchange.decision_id = self._audit.count(record)
            return refusal
        if refusal.reason is Reason.CONTENT_BLOCKED:
            self._observation.blocked_by = refusal.metadata.get("check")
        if self._is_repeatable(refusal) and (summary_id := self._audit.count_if_repeated(record)):
            self._observation.note(record, is_only_counted=True)
            self._exchange.decision_id = summary_id  # So that an admin still finds the cause by it.
            return refusal
        try:
            await self._write(record)
        except Refusal as unrecorded:
            self._observation.note(record := msgspec.structs.replace(record, reason=unrecorded.reason.name))
            self._audit.count(record)
            return unrecorded
        return refusal

    async def interrupt(self, cause: str | None) -> Refusal:
        message = "The gateway is stopping. The call may have taken effect."
        refusal = Refusal(Reason.INTERRUPTED, message, cause=cause, retry_after=5)
        return refusal if self._closed else await self.refuse(refusal)

    @property
    def _is_anonymous(self) -> bool:
        return self._decision.principal_uid is None

    def _is_repeatable(self, refusal: Refusal) -> bool:
        """What policy or the guard refuses is never only counted, so a flood cannot hide what a caller tried."""
        is_of_that_kind = self.stage in _BEFORE_THE_RATE or refusal.reason is Reason.RATE_LIMITED
        return is_of_that_kind and not (self._allowed or self._is_anonymous)

    def _name(self, access_request: AccessRequest) -> None:
        self._decision.action, self._decision.resource = access_request.action.name, str(access_request.resource)

    def _failure(self, reason: str, cause: str | None) -> Record:
        if self._allowed:
            return self._result(outcome="failed", reason=reason, cause=cause)
        return msgspec.structs.replace(self._decision, outcome="deny", stage=self.stage, reason=reason, cause=cause)

    def _result(self, **fields: Any) -> Record:
        digest = str(self._reply_digest) if self._replies else None
        return Record(
            kind="result",
            id=self._decision.id,
            project=self._decision.project,
            reply_digest=digest,
            details=self.details,
            **fields,
        )

    async def _write(self, record: Record) -> None:
        self._observation.note(record)
        if self._is_anonymous:
            await self._audit.write_anonymous(record)
        else:
            await self._audit.write(record, admitted=record.kind == "result")
