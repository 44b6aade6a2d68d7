"""The one path."""

import asyncio
import logging
from functools import partial

from a2a_gateway._lib.shares import SHARE, CallerShare, let_others_run
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.audit_recorder import AuditRecorder
from a2a_gateway.gate.authentication import Authenticator, PresentedToken
from a2a_gateway.gate.call import Call, CallContext, Exchange, InspectedCall
from a2a_gateway.gate.call_limits import CallLimiter
from a2a_gateway.gate.disconnects import DisconnectWatcher
from a2a_gateway.gate.reauthorization import AuthorizedCall, Reauthorizer
from a2a_gateway.gate.write_limits import WriteAdmission, WriteLimiter
from a2a_gateway.guard.findings import Finding
from a2a_gateway.identity.principal import ANONYMOUS, Principal
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision, refusal_of
from a2a_gateway.state.abandoned_calls import AbandonedCalls
from a2a_gateway.state.call_approvals import ApprovalRow, CallApprovals

log = logging.getLogger(__name__)

_FEW_DEMANDS = 8  # A commit can have thousands, and other calls must not wait for them.


class Gate:
    def __init__(
        self,
        active_policy: ActivePolicy,
        callers: Authenticator,
        reauthorizer: Reauthorizer,
        approvals: CallApprovals,
        call_limiter: CallLimiter,
        audit: AuditLog,
        write_limiter: WriteLimiter,
        limits: Limits,
    ) -> None:
        self._active_policy, self._authenticator, self._reauthorizer, self._call_limiter = (
            active_policy,
            callers,
            reauthorizer,
            call_limiter,
        )
        self._approvals, self._audit, self._write_limiter, self._limits = approvals, audit, write_limiter, limits
        self._abandoned = AbandonedCalls(limits)

    async def handle(self, exchange: Exchange) -> None:
        recorder, watcher = (
            AuditRecorder(self._audit, exchange, self._active_policy.shadow),
            DisconnectWatcher(exchange, self._abandoned),
        )
        try:
            recorder.stage = "authenticate"
            revision = self._active_policy.revision
            principal = await self._authenticate(exchange, revision, recorder)

            recorder.stage = "limit"
            exchange.charge_to(principal)
            SHARE.set(CallerShare(principal.subject_uid))
            admission = WriteAdmission(self._write_limiter, principal, exchange.rate_bucket().bucket)
            await self._call_limiter.spend_call(principal, exchange.rate_bucket())
            async with watcher, admission:  # Both are given up before the answer, which may be read slowly.
                await watcher.hold(self._call_limiter.call_slot(principal, exchange.rate_bucket()))
                await self._call_limiter.wait_for_turn(principal, exchange.rate_bucket())

                recorder.stage = "inspect"
                await exchange.receive()
                authorized = await self._decide(exchange, principal, revision, recorder, watcher, admission)
                if authorized.call.streams:
                    await watcher.hold(self._call_limiter.stream_slot(principal))
                await recorder.allow()

                recorder.stage = "perform"
                reply = await self._perform(authorized, exchange, recorder, watcher, admission)
        except Refusal as refusal:
            await exchange.send_refusal(await recorder.refuse(refusal))
        except asyncio.CancelledError:  # The caller left, or the gateway is stopping.
            await exchange.send_refusal(await recorder.interrupt(watcher.cause))
        except Exception as error:
            log.exception("decision %s failed", exchange.decision_id)
            failure = Refusal(Reason.INTERNAL_ERROR, "The gateway failed.", cause=type(error).__name__)
            await exchange.send_refusal(await recorder.refuse(failure))
        else:
            await exchange.send_reply(reply)

    async def _authenticate(
        self, exchange: Exchange, revision: Revision, recorder: AuditRecorder, earlier: Principal | None = None
    ) -> Principal:
        match exchange.credential():
            case None:
                principal = ANONYMOUS
            case PresentedToken() if earlier:  # Its proof has been used up.
                principal = await self._authenticator.resolve(earlier.identity, revision, earlier.expires_at)
            case PresentedToken() as presented:
                token = await self._authenticator.authenticate(presented, exchange.resource)
                principal = await self._authenticator.resolve(token.identity, revision, token.expires_at)
            case key:
                principal = await key.owner(revision)
        recorder.identify(principal, revision)
        self._authenticator.deny_list.require_active(principal)
        return principal

    async def _decide(
        self,
        exchange: Exchange,
        principal: Principal,
        revision: Revision,
        recorder: AuditRecorder,
        watcher: DisconnectWatcher,
        admission: WriteAdmission,
    ) -> AuthorizedCall:
        """Under the revision and the locks that are in force when it ends, so no slow step keeps old rights alive."""
        findings: list[Finding] = []
        while True:
            if revision is not self._active_policy.revision:
                recorder.stage, revision = "authenticate", self._active_policy.revision
                principal = await self._authenticate(exchange, revision, recorder, principal)

            recorder.stage = "inspect"
            call = exchange.as_call(principal, revision)
            watcher.watch(call, principal)
            caller = principal
            if isinstance(call, InspectedCall):
                recorder.name_roughly(call)
                findings += await call.inspect()
                caller = caller.given(
                    findings=tuple(sorted({each.check for each in findings})), approved=call.approved_earlier
                )
            recorder.describe(call, findings)

            recorder.stage = "limit"
            if not admission.try_admit(call, recorder.content_bytes):
                with watcher.while_waiting(call, principal):
                    await admission.wait(call)

            recorder.stage = "authorize"
            caller = self._authenticator.taints.onto(caller) if caller.expires_at else caller
            caller, grant = await self._authorize_or_ask(caller, call, revision, recorder)

            recorder.stage = "check"
            watcher.require_room(call, principal)
            extras: list[AccessRequest] = []
            await call.check(partial(_also_permits, caller, revision, recorder, extras))
            self._authenticator.deny_list.require_active(caller)
            if revision is self._active_policy.revision and (grant is None or await self._approvals.use_up(grant)):
                recorder.note_situation(caller, grant.id if grant else None)
                return AuthorizedCall(call, caller, revision, extras)

    async def _authorize_or_ask(
        self, caller: Principal, call: Call, revision: Revision, recorder: AuditRecorder
    ) -> tuple[Principal, ApprovalRow | None]:
        recorder.note_situation(caller, None)
        await recorder.note_dissent(revision, caller, call.access_requests)
        try:
            await _authorize(caller, call, revision, recorder)
        except Refusal as denial:
            # Only one who holds a token can repeat its call.
            may_ask = denial.reason is Reason.POLICY_DENIED and caller.expires_at and revision.policy.knows_approvals
            approved = caller.given(approved=True)
            if not (may_ask and (held := await _held_for_approval(caller, call, revision))):
                raise
            grant = await self._approvals.grant_for(caller, call, held, recorder.decision_id)
            recorder.begin_again(call)
            await _authorize(approved, call, revision, recorder)
            return approved, grant
        return caller, None

    async def _perform(
        self,
        authorized: AuthorizedCall,
        exchange: Exchange,
        recorder: AuditRecorder,
        watcher: DisconnectWatcher,
        admission: WriteAdmission,
    ) -> object:
        """Nothing reaches the caller before what it depends on is durable."""
        with self._write_limiter.store.transaction() as changes:
            changes.payer = partial(self._write_limiter.payer, authorized.principal)

            async def emit(event: object) -> None:
                await changes.commit()
                if (
                    not authorized.has_emitted
                ):  # A send's task now has its owner, so nothing more needs to be waited for.
                    watcher.cancel_on_disconnect()
                await still_permitted()
                recorder.note_event(event)
                await exchange.send_event(event)
                authorized.has_emitted = True

            context = CallContext(exchange.decision_id, authorized.principal, changes, emit, recorder.details)
            if authorized.call.is_read_only:
                SHARE.set(CallerShare(authorized.principal.subject_uid, is_for_reads=True))
            try:
                async with asyncio.timeout(self._limits.stream_seconds) as deadline:
                    with self._reauthorizer.over(authorized, deadline) as still_permitted:
                        reply = await authorized.call.perform(context)
                        await still_permitted()
            except TimeoutError:
                message = f"The call ran for longer than the limit stream_seconds ({self._limits.stream_seconds:g})."
                raise Refusal(Reason.UPSTREAM_TIMEOUT, message, cause="over stream_seconds") from None
            changes.require_quota()  # Before the result is noted as a success.
            await recorder.finish(reply, changes)
            admission.note_written(changes.written_bytes)
            return reply


async def _authorize(principal: Principal, call: Call, revision: Revision, recorder: AuditRecorder) -> None:
    for number, access_request in enumerate(dict.fromkeys([*call.access_requests, *revision.delegations(principal)])):
        if number >= _FEW_DEMANDS:
            await let_others_run()
        decision = revision.decide(principal, access_request)
        recorder.note_verdict(access_request, decision)
        if not (decision and decision.allowed):
            raise refusal_of(access_request, decision)


async def _held_for_approval(principal: Principal, call: Call, revision: Revision) -> list[AccessRequest]:
    """The demands that need one. There are none if an approval would not be enough."""
    held = []
    for access_request in dict.fromkeys([*call.access_requests, *revision.delegations(principal)]):
        await let_others_run()
        if not revision.permits(principal, access_request):
            if not revision.permits(principal.given(approved=True), access_request):
                return []
            held.append(access_request)
    return held


def _also_permits(
    principal: Principal,
    revision: Revision,
    recorder: AuditRecorder,
    granted: list[AccessRequest],
    access_request: AccessRequest,
) -> bool:
    recorder.note_dissent_on_extra(revision, principal, access_request)
    decision = revision.decide(principal, access_request)
    if is_permitted := bool(decision and decision.allowed):
        recorder.note_verdict(access_request, decision)
        granted.append(access_request)
    return is_permitted
