"""The audit records of one call: its decision and, if it was permitted, its result."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from a2a_gateway.audit.log import AuditLog, ContentDigest
from a2a_gateway.audit.records import Record, RecordedArgument, principal_fields
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call, Exchange, NotificationCall
from a2a_gateway.guard.findings import Finding
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.arguments import read_arguments
from a2a_gateway.policy.engine import PolicyDecision
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.reload.shadow import ShadowEvaluator
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.call_approvals import ApprovalRow
from a2a_gateway.store.export import ExportFile
from a2a_gateway.store.transaction import Transaction

_UNLIMITED_STAGES = ("authenticate", "limit")  # No rate limit bounds the refusals of these stages.
_MAX_REQUESTS_NAMED = 8  # Keeps a record to a few KB. Each record that a commit writes names its decision anyway.
_MAX_ARGUMENT_BYTES = 2048
_encode_lines = msgspec.json.Encoder().encode_lines


class AuditRecorder:
    """The audit recorder collects facts as a call passes the gate's stages, and writes its records."""

    stage = ""
    content_bytes = 0
    task_id = ""
    """The task that the call has started, which a refusal must name."""
    _reply_digest: ContentDigest | None = None
    _streams = _is_endless = False
    _is_anonymous = True
    # Each flag is set before its record is awaited, because a queued record survives cancellation.
    _allowed = _closed = False
    _recorded_refusal: Refusal | None = None

    def __init__(self, audit: AuditLog, exchange: Exchange, shadow: ShadowEvaluator) -> None:
        self.decision_id, self.shadow = exchange.decision_id, shadow
        self.details: dict[str, Any] = {}
        """Facts for the result record."""
        self._audit, self._exchange, self._observation = audit, exchange, exchange.observation
        self._record = Record(kind="decision", id=self.decision_id, address=exchange.address, via=exchange.via)

    def identify(self, principal: Principal, revision: Revision) -> None:
        self._record = msgspec.structs.replace(self._record, **principal.derived(principal_fields))
        self._record.revision, self._is_anonymous = revision.id, principal.is_anonymous

    def describe_uninspected(self, call: Call) -> None:
        """Name only the resource's parent. Until the guard has run, a name that the caller chose may be a secret."""
        request = call.access_requests[0]
        resource = request.resource.parents[0] if request.resource.parents else request.resource
        self._record.action, self._record.resource = request.action.name, resource.recorded

    def reset_decision(self, call: Call) -> None:
        self._name(call.access_requests[0])
        self._record.rules, self._record.details = [], {}

    def note_approval(self, grant: ApprovalRow | None) -> None:
        self._record.approval = grant.id if grant else None

    def describe(self, call: Call, findings: Sequence[Finding]) -> None:
        """Note the call's action and resource, the guard's findings and a digest of its content."""
        self.reset_decision(call)
        self._streams, self._is_endless = call.streams, isinstance(call, NotificationCall)
        self._record.findings = sorted(set(map(str, findings)))
        if call.content is not None:
            self.content_bytes = len(content := msgspec.json.encode(call.content))
            self._record.request_digest = self._audit.digest_of(self._record.id, content)

    def note_question(self, revision: Revision, principal: Principal, request: AccessRequest) -> None:
        """Note the caller's taints, and the arguments whose entries ask for it, unless one is invalid or a secret."""
        record = self._record
        record.tainted_by, record.arguments, record.shadow = list(principal.request_context.tainted_by), {}, None
        if request.sent is None or not (declared := revision.declared_for(request)):
            return
        has_secret = any(finding.startswith("secrets/") for finding in record.findings)
        if not has_secret and any(entry.audit for entry in declared.values()):
            with suppress(Refusal):
                self._record.arguments = {
                    argument: RecordedArgument(declared[argument].kind, list(values))
                    for argument, values in read_arguments(declared, request.sent).items()
                    if declared[argument].audit and len(msgspec.json.encode(values)) <= _MAX_ARGUMENT_BYTES
                }

    def note_decision(self, request: AccessRequest, decision: PolicyDecision | None) -> None:
        """Note policy's decision. A denial's record names the denied request; a permitted call's lists all."""
        record = self._record
        if decision is None or not decision.allowed:
            self._name(request)
            record.rules, record.details = list(decision.rules if decision else ()), {}
            return
        record.rules = sorted({*record.rules, *decision.rules})
        if (request.action.name, request.resource.recorded) != (record.action, record.resource):
            if len(also := record.details.setdefault("also", [])) < _MAX_REQUESTS_NAMED:
                also.append([request.action.name, request.resource.recorded])
            else:
                record.details["and_more"] = record.details.get("and_more", 0) + 1

    async def note_dissent(self, revision: Revision, principal: Principal, requests: Sequence[AccessRequest]) -> None:
        """Note where the shadow draft would decide differently from the active revision."""
        self._record.shadow = await self.shadow.dissent(revision, principal, requests)

    def note_dissent_on_extra(self, revision: Revision, principal: Principal, request: AccessRequest) -> None:
        self._record.shadow = self._record.shadow or self.shadow.dissent_on(revision, principal, request)

    def note_events(self, events: Sequence[object]) -> None:
        """Add one or more events, or a response, to the result's digest. Each is a line of it."""
        self._reply_digest = self._reply_digest or self._audit.digest(self.decision_id)
        self._reply_digest.add(_encode_lines(events)[:-1])

    async def allow(self) -> None:
        """Write the decision record. The call may go on only once this has returned."""
        self._allowed = True
        try:
            await self._write(msgspec.structs.replace(self._record, outcome="allow"))
        except Refusal:
            self._allowed = False
            raise
        self._observation.note_permitted(streams=self._streams)

    async def finish(self, reply: object, changes: Transaction, withheld: Refusal | None) -> None:
        """Commit the result record together with the call's own rows. `withheld` is why the reply cannot be sent."""
        if reply is not None and not (self._is_anonymous or withheld):
            if isinstance(reply, ExportFile):
                reply = {"rows": reply.rows, "sha256": reply.sha256}
                self.details |= reply
            self.note_events((reply,))
        result = self._failure(withheld.reason.name, withheld.cause) if withheld else self._result(outcome="ok")
        self._observation.note(result)
        if not self._is_anonymous:
            changes.add(self._audit.row(result))
        self._closed = True
        await changes.commit()
        self._recorded_refusal = withheld

    async def refuse(self, refusal: Refusal) -> Refusal:
        """Record the refusal and return it, or return the refusal that says why it could not be recorded."""
        if refusal is not self._recorded_refusal:
            refusal = await self._record_refusal(refusal)
        return refusal.naming_task(self.task_id) if self.task_id else refusal

    async def _record_refusal(self, refusal: Refusal) -> Refusal:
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
            self._exchange.decision_id = summary_id  # An admin can then still look up the cause.
            return refusal
        try:
            await self._write(record)
        except Refusal as unrecorded:
            self._observation.note(record := msgspec.structs.replace(record, reason=unrecorded.reason.name))
            self._audit.count(record)
            # The caller must still learn that its call may have taken effect.
            return refusal if refusal.reason is Reason.INTERRUPTED else unrecorded
        return refusal

    async def interrupt(self, cause: str | None) -> Refusal:
        """Record that the call was cancelled, unless its outcome is recorded already."""
        message = "The gateway is stopping. The call may have taken effect."
        refusal = Refusal(Reason.INTERRUPTED, message, cause=cause, retry_after=5)
        return refusal if self._closed else await self.refuse(refusal)

    def _is_repeatable(self, refusal: Refusal) -> bool:
        """Whether repeats may be only counted. Policy's and the guard's refusals never are, so no flood hides one."""
        is_unlimited = self.stage in _UNLIMITED_STAGES or refusal.reason is Reason.RATE_LIMITED
        return is_unlimited and not (self._allowed or self._is_anonymous)

    def _name(self, request: AccessRequest) -> None:
        self._record.action, self._record.resource = request.action.name, request.resource.recorded

    def _failure(self, reason: str, cause: str | None) -> Record:
        if self._allowed and self._is_endless and reason == Reason.INTERRUPTED.name:
            return self._result(outcome="ok")  # Disconnecting is how a caller ends a notification stream.
        if self._allowed:
            return self._result(outcome="failed", reason=reason, cause=cause)
        return msgspec.structs.replace(self._record, outcome="deny", stage=self.stage, reason=reason, cause=cause)

    def _result(self, **fields: Any) -> Record:
        digest = str(self._reply_digest) if self._reply_digest else None
        record = Record(kind="result", id=self.decision_id, project=self._record.project, **fields)
        record.reply_digest, record.details = digest, self.details
        return record

    def _write(self, record: Record) -> Awaitable[None]:
        self._observation.note(record)
        if self._is_anonymous:
            return self._audit.write_anonymous(record)
        return self._audit.write(record, admitted=record.kind == "result")
