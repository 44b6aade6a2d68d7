"""The gate: the one path that every call takes, from authentication to its audited result."""

import asyncio
import logging
from dataclasses import dataclass

from a2a_gateway._lib.shares import SHARE, CallerShare
from a2a_gateway._lib.tracebacks import drop_tracebacks
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.audit_recorder import AuditRecorder
from a2a_gateway.gate.authentication import Authenticator, PresentedToken
from a2a_gateway.gate.authorization import CallAuthorizer
from a2a_gateway.gate.call import (
    CallContext,
    Exchange,
    ForwardableExchange,
    InspectedCall,
    NotificationCall,
    UpstreamCall,
)
from a2a_gateway.gate.call_limits import CallLimiter
from a2a_gateway.gate.disconnects import DisconnectWatcher
from a2a_gateway.gate.reauthorization import AuthorizedCall, Reauthorizer
from a2a_gateway.gate.write_limits import WriteAdmission, WriteLimiter
from a2a_gateway.guard.findings import Finding
from a2a_gateway.identity.principal import ANONYMOUS, Principal
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.abandoned_calls import AbandonedCalls
from a2a_gateway.state.call_approvals import CallApprovals
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.store.replicas import ReplicaSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gate:
    """The policy enforcement point (NIST SP 800-207). A handler's call runs only if the gate has permitted it."""

    _replicas: ReplicaSet
    _active_policy: ActivePolicy
    _authenticator: Authenticator
    _reauthorizer: Reauthorizer
    _deny_list: DenyList
    _taints: TaintTracker
    _approvals: CallApprovals
    _call_limiter: CallLimiter
    _write_limiter: WriteLimiter
    _abandoned_calls: AbandonedCalls
    _audit: AuditLog

    async def handle(self, exchange: Exchange) -> None:
        """Authenticate, limit, inspect, authorize, record and perform one request, and send its response."""
        recorder = AuditRecorder(self._audit, exchange, self._active_policy.shadow)
        watcher = DisconnectWatcher(exchange, self._abandoned_calls)
        try:
            recorder.stage = "authenticate"
            await self._replicas.catch_up()
            revision = self._active_policy.revision
            principal = await self._authenticate(exchange, revision, recorder)

            recorder.stage = "limit"
            exchange.charge_to(principal)
            SHARE.set(CallerShare(principal.subject_uid))
            bucket = exchange.rate_bucket()
            admission = WriteAdmission(self._write_limiter, principal, bucket.bucket)
            forwardable = exchange if isinstance(exchange, ForwardableExchange) else None
            if not (forwardable and forwardable.was_forwarded):
                await self._call_limiter.spend_call(principal, bucket)
            try:
                watcher.hold(self._call_limiter.call_slot(principal, bucket))
                await self._call_limiter.wait_for_turn(principal, bucket)

                recorder.stage = "inspect"
                await exchange.receive()
                if forwardable and await forwardable.forward(principal, revision, watcher.free_slots):
                    return
                authorized = await self._decide(exchange, principal, revision, recorder, watcher, admission)
                if isinstance(authorized.call, NotificationCall):
                    await watcher.free_slots()
                    watcher.hold(self._call_limiter.notification_slot(principal))
                elif authorized.call.streams:
                    await watcher.hold_shared(self._call_limiter.stream_slot(principal))
                await recorder.allow()

                recorder.stage = "perform"
                reply = await self._perform(authorized, exchange, recorder, watcher, admission)
            finally:  # Before the response, which may be read slowly.
                admission.release()
                exchange.on_disconnect(None)
                await watcher.free_slots()
        except Refusal as refusal:
            drop_tracebacks(refusal)
            await exchange.send_refusal(await recorder.refuse(refusal))
        except asyncio.CancelledError as cancellation:  # The caller disconnected, or the gateway is stopping.
            drop_tracebacks(cancellation)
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
        """Return the request's principal. `earlier` is the principal from this request's first pass, if any."""
        match exchange.credential():
            case None:
                principal = ANONYMOUS
            case PresentedToken() if earlier:  # The first pass used up its DPoP proof.
                principal = await self._authenticator.resolve(earlier.identity, revision, earlier.expires_at)
            case PresentedToken() as presented:
                principal = await self._authenticator.authenticate(presented, exchange.resource, revision)
            case secret:
                principal = await secret.owner(revision)
        recorder.identify(principal, revision)
        self._deny_list.require_active(principal)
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
        """Parse, inspect and authorize the call. Raises Refusal.

        The loop starts over if the revision changes meanwhile, and locks are checked last, so a slow step cannot keep
        old permissions alive.
        """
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
                recorder.describe_uninspected(call)
                findings += await call.inspect()
                if findings or call.approved_earlier:
                    checks = tuple(sorted({each.check for each in findings}))
                    caller = caller.given(findings=checks, approved=call.approved_earlier)
            recorder.describe(call, findings)

            recorder.stage = "limit"
            if not admission.try_admit(call, recorder.content_bytes):
                with watcher.while_waiting(call, principal):
                    await admission.wait(call)

            recorder.stage = "authorize"
            caller = self._taints.apply_to(caller) if caller.expires_at else caller
            authorizer = CallAuthorizer(call, caller, revision, recorder)
            grant = await authorizer.authorize(self._approvals)

            recorder.stage = "check"
            watcher.require_room(call, principal)
            await call.check(authorizer.also_permits)
            self._deny_list.require_active(caller)
            if revision is self._active_policy.revision and (grant is None or await self._approvals.use_up(grant)):
                recorder.note_approval(grant)
                return AuthorizedCall(call, authorizer.principal, revision, authorizer.extras, watcher.task, grant)

    async def _perform(
        self,
        authorized: AuthorizedCall,
        exchange: Exchange,
        recorder: AuditRecorder,
        watcher: DisconnectWatcher,
        admission: WriteAdmission,
    ) -> object:
        """Run the call and record its result. Nothing reaches the caller before the rows behind it are durable."""
        with self._write_limiter.transaction(authorized.principal) as changes:

            async def emit(*events: object) -> None:
                await changes.commit()
                if not authorized.has_emitted:  # A send's task now has its owner, so a disconnect loses nothing.
                    watcher.cancel_on_disconnect()
                for written in (events,) if exchange.joins_events else zip(events):
                    await self._reauthorizer.confirm(authorized)
                    if written:
                        recorder.note_events(written)
                    await exchange.send_events(written)
                    authorized.has_emitted = True

            def note_task(task_id: str) -> None:
                recorder.task_id = task_id
                watcher.cancel_on_disconnect()

            context = CallContext(
                exchange.decision_id, authorized.principal, changes, emit, recorder.details, note_task
            )
            if authorized.call.is_read_only:
                SHARE.set(CallerShare(authorized.principal.subject_uid, is_for_reads=True))
            try:
                reply, withheld = await self._reauthorizer.run(authorized, context, exchange)
            finally:
                if authorized.grant and isinstance(authorized.call, UpstreamCall) and authorized.call.awaits_account:
                    await self._approvals.give_back(authorized.grant)
            changes.require_quota()  # Before the result is recorded as a success.
            await recorder.finish(reply, changes, withheld)
            admission.note_written(changes.written_bytes)
            if withheld:
                raise withheld
            return reply
