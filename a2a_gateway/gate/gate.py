"""The one path."""

import asyncio
import logging
from functools import partial

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.abandoned import AbandonedCalls
from a2a_gateway.gate.approvals import ApprovalRow, Approvals
from a2a_gateway.gate.call import Call, Exchange, Inspected, Permit
from a2a_gateway.gate.callers import Callers, Presented
from a2a_gateway.gate.departure import Departure
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.quotas import Quotas
from a2a_gateway.gate.revision import Revision, refusal_of
from a2a_gateway.gate.storage import Admission, Storage
from a2a_gateway.gate.trail import Trail
from a2a_gateway.gate.vigil import Decided, Vigil
from a2a_gateway.guard.findings import Finding
from a2a_gateway.identity.principal import ANONYMOUS, Principal
from a2a_gateway.policy.vocabulary import Demand
from a2a_gateway.shares import SHARE, Share, let_others_run

log = logging.getLogger(__name__)

_FEW_DEMANDS = 8  # A commit can have thousands, and other calls must not wait for them.


class Gate:
    def __init__(
        self,
        in_force: InForce,
        callers: Callers,
        vigil: Vigil,
        approvals: Approvals,
        quotas: Quotas,
        audit: AuditLog,
        storage: Storage,
        limits: Limits,
    ) -> None:
        self._in_force, self._callers, self._vigil, self._quotas = in_force, callers, vigil, quotas
        self._approvals, self._audit, self._storage, self._limits = approvals, audit, storage, limits
        self._abandoned = AbandonedCalls(limits)

    async def handle(self, exchange: Exchange) -> None:
        trail, departure = Trail(self._audit, exchange, self._in_force.shadow), Departure(exchange, self._abandoned)
        try:
            trail.stage = "authenticate"
            revision = self._in_force.revision
            principal = await self._authenticate(exchange, revision, trail)

            trail.stage = "limit"
            exchange.charge_to(principal)
            SHARE.set(Share(principal.subject_uid))
            admission = Admission(self._storage, principal, exchange.allowance().bucket)
            await self._quotas.spend_call(principal, exchange.allowance())
            async with departure, admission:  # Both are given up before the answer, which may be read slowly.
                await departure.hold(self._quotas.call_slot(principal, exchange.allowance()))
                await self._quotas.wait_for_turn(principal, exchange.allowance())

                trail.stage = "inspect"
                await exchange.receive()
                decided = await self._decide(exchange, principal, revision, trail, departure, admission)
                if decided.call.streams:
                    await departure.hold(self._quotas.stream_slot(principal))
                await trail.allow()

                trail.stage = "perform"
                reply = await self._perform(decided, exchange, trail, departure, admission)
        except Refusal as refusal:
            await exchange.send_refusal(await trail.refuse(refusal))
        except asyncio.CancelledError:  # The caller left, or the gateway is stopping.
            await exchange.send_refusal(await trail.interrupt(departure.cause))
        except Exception as error:
            log.exception("decision %s failed", exchange.decision_id)
            failure = Refusal(Reason.INTERNAL_ERROR, "The gateway failed.", cause=type(error).__name__)
            await exchange.send_refusal(await trail.refuse(failure))
        else:
            await exchange.send_reply(reply)

    async def _authenticate(
        self, exchange: Exchange, revision: Revision, trail: Trail, earlier: Principal | None = None
    ) -> Principal:
        match exchange.credential():
            case None:
                principal = ANONYMOUS
            case Presented() if earlier:  # Its proof has been used up.
                principal = await self._callers.resolve(earlier.identity, revision, earlier.expires_at)
            case Presented() as presented:
                token = await self._callers.authenticate(presented, exchange.resource)
                principal = await self._callers.resolve(token.identity, revision, token.expires_at)
            case key:
                principal = await key.owner(revision)
        trail.identify(principal, revision)
        self._callers.bans.require_standing(principal)
        return principal

    async def _decide(
        self,
        exchange: Exchange,
        principal: Principal,
        revision: Revision,
        trail: Trail,
        departure: Departure,
        admission: Admission,
    ) -> Decided:
        """Under the revision and the locks that are in force when it ends, so no slow step keeps old rights alive."""
        findings: list[Finding] = []
        while True:
            if revision is not self._in_force.revision:
                trail.stage, revision = "authenticate", self._in_force.revision
                principal = await self._authenticate(exchange, revision, trail, principal)

            trail.stage = "inspect"
            call = exchange.as_call(principal, revision)
            departure.watch(call, principal)
            caller = principal
            if isinstance(call, Inspected):
                trail.name_roughly(call)
                findings += await call.inspect()
                caller = caller.given(
                    findings=tuple(sorted({each.check for each in findings})), approved=call.approved_earlier
                )
            trail.describe(call, findings)

            trail.stage = "limit"
            if not admission.try_admit(call, trail.content_bytes):
                with departure.while_waiting(call, principal):
                    await admission.wait(call)

            trail.stage = "authorize"
            caller = self._callers.taints.onto(caller) if caller.expires_at else caller
            caller, grant = await self._authorize_or_ask(caller, call, revision, trail)

            trail.stage = "check"
            departure.require_room(call, principal)
            extras: list[Demand] = []
            await call.check(partial(_also_permits, caller, revision, trail, extras))
            self._callers.bans.require_standing(caller)
            if revision is self._in_force.revision and (grant is None or await self._approvals.use_up(grant)):
                trail.note_situation(caller, grant.id if grant else None)
                return Decided(call, caller, revision, extras)

    async def _authorize_or_ask(
        self, caller: Principal, call: Call, revision: Revision, trail: Trail
    ) -> tuple[Principal, ApprovalRow | None]:
        trail.note_situation(caller, None)
        await trail.note_dissent(revision, caller, call.demands)
        try:
            await _authorize(caller, call, revision, trail)
        except Refusal as denial:
            # Only one who holds a token can repeat its call.
            may_ask = denial.reason is Reason.POLICY_DENIED and caller.expires_at and revision.policy.knows_approvals
            approved = caller.given(approved=True)
            if not (may_ask and (held := await _held_for_approval(caller, call, revision))):
                raise
            grant = await self._approvals.grant_for(caller, call, held, trail.decision_id)
            trail.begin_again(call)
            await _authorize(approved, call, revision, trail)
            return approved, grant
        return caller, None

    async def _perform(
        self, decided: Decided, exchange: Exchange, trail: Trail, departure: Departure, admission: Admission
    ) -> object:
        """Nothing reaches the caller before what it depends on is durable."""
        with self._storage.store.transaction() as changes:
            changes.payer = partial(self._storage.payer, decided.principal)

            async def emit(event: object) -> None:
                await changes.commit()
                if not decided.has_emitted:  # A send's task now has its owner, so nothing more needs to be waited for.
                    departure.cancel_on_leaving()
                await still_permitted()
                trail.note_event(event)
                await exchange.send_event(event)
                decided.has_emitted = True

            permit = Permit(exchange.decision_id, decided.principal, changes, emit, trail.details)
            if decided.call.is_read_only:
                SHARE.set(Share(decided.principal.subject_uid, is_for_reads=True))
            try:
                async with asyncio.timeout(self._limits.stream_seconds) as deadline:
                    with self._vigil.over(decided, deadline) as still_permitted:
                        reply = await decided.call.perform(permit)
                        await still_permitted()
            except TimeoutError:
                message = f"The call ran for longer than the limit stream_seconds ({self._limits.stream_seconds:g})."
                raise Refusal(Reason.UPSTREAM_TIMEOUT, message, cause="over stream_seconds") from None
            changes.require_quota()  # Before the result is noted as a success.
            await trail.finish(reply, changes)
            admission.note_written(changes.written_bytes)
            return reply


async def _authorize(principal: Principal, call: Call, revision: Revision, trail: Trail) -> None:
    for number, demand in enumerate(dict.fromkeys([*call.demands, *revision.delegations(principal)])):
        if number >= _FEW_DEMANDS:
            await let_others_run()
        verdict = revision.decide(principal, demand)
        trail.note_verdict(demand, verdict)
        if not (verdict and verdict.allowed):
            raise refusal_of(demand, verdict)


async def _held_for_approval(principal: Principal, call: Call, revision: Revision) -> list[Demand]:
    """The demands that need one. There are none if an approval would not be enough."""
    held = []
    for demand in dict.fromkeys([*call.demands, *revision.delegations(principal)]):
        await let_others_run()
        if not revision.permits(principal, demand):
            if not revision.permits(principal.given(approved=True), demand):
                return []
            held.append(demand)
    return held


def _also_permits(
    principal: Principal, revision: Revision, trail: Trail, granted: list[Demand], demand: Demand
) -> bool:
    trail.note_dissent_on_extra(revision, principal, demand)
    verdict = revision.decide(principal, demand)
    if is_permitted := bool(verdict and verdict.allowed):
        trail.note_verdict(demand, verdict)
        granted.append(demand)
    return is_permitted
