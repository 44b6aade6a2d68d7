"""Authorization puts a call's access requests to policy, and asks for an admin's approval where policy wants one."""

from collections.abc import Iterable
from contextlib import suppress

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.audit_recorder import AuditRecorder
from a2a_gateway.gate.call import Call, InspectedCall
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.engine import PolicyDecision
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.revision.revision import Revision, refusal_of
from a2a_gateway.state.call_approvals import ApprovalRow, CallApprovals, preview_of

_DECISIONS_WITHOUT_YIELDING = 8  # A commit can need thousands, and other calls must not wait for them.


class CallAuthorizer:
    """The authorizer of one call under one revision. It notes each policy decision for the audit record."""

    def __init__(self, call: Call, principal: Principal, revision: Revision, recorder: AuditRecorder) -> None:
        self._call, self.principal, self._revision, self._recorder = call, principal, revision, recorder
        required = call.access_requests
        if revision.policy.arguments:
            with suppress(Refusal):  # `Revision.decide` refuses it again, and knows whether the caller may be told why.
                required = [part for request in required for part in revision.split(request)]
        if principal.actors:
            required = [*required, *revision.delegations(principal)]
        self._required: Iterable[AccessRequest] = dict.fromkeys(required) if len(required) > 1 else required
        self.extras: list[AccessRequest] = []
        """The optional access requests that `also_permits` has granted."""

    async def authorize(self, approvals: CallApprovals) -> ApprovalRow | None:
        """Raise Refusal unless policy permits the call.

        If the call needs an approval and has one, return the approval, not yet used up, and mark `principal` approved.
        """
        call, caller, recorder = self._call, self.principal, self._recorder
        recorder.note_question(self._revision, caller, call.access_requests[0])
        if recorder.shadow.trial:
            await recorder.note_dissent(self._revision, caller, call.access_requests)
        try:
            await self._require_permitted()
        except Refusal as denial:
            # Only a caller with a token can repeat its call after the approval.
            may_ask = denial.reason is Reason.POLICY_DENIED and caller.expires_at
            if not (may_ask and self._revision.policy.knows_approvals and (held := await self._needing_approval())):
                raise
            extensions = call.extensions if isinstance(call, InspectedCall) else ()
            fingerprint = approvals.fingerprint(caller, call.access_requests, call.content, extensions)
            preview = preview_of(call.content, extensions)
            grant = await approvals.grant_for(fingerprint, caller, held, preview, recorder.decision_id)
            recorder.reset_decision(call)
            self.principal = caller.given(approved=True)
            await self._require_permitted()
            return grant
        return None

    def also_permits(self, request: AccessRequest) -> bool:
        """Decide an optional access request. The audit record names it only if it is permitted."""
        self._recorder.note_dissent_on_extra(self._revision, self.principal, request)
        decision = self._revision.decide(self.principal, request)
        if is_permitted := bool(decision and decision.allowed):
            self._recorder.note_decision(request, decision)
            self.extras.append(request)
        return is_permitted

    async def _require_permitted(self) -> None:
        for number, request in enumerate(self._required):
            if number >= _DECISIONS_WITHOUT_YIELDING:
                await let_others_run()
            decision = self._revision.decide(self.principal, request)
            self._recorder.note_decision(request, decision)
            if not (decision and decision.allowed):
                raise self._refusal(request, decision)

    def _refusal(self, request: AccessRequest, decision: PolicyDecision | None) -> Refusal:
        """Return the refusal. A caller who may call the tool with other arguments is told so."""
        refusal, any_call = refusal_of(request, decision), AccessRequest(request.action, request.resource)
        if request.arguments and self._revision.permits_some(self.principal, any_call):
            names = ", ".join(name for name, _ in request.arguments)
            refusal.message += f" It permits some other values of: {names}."
        return refusal

    async def _needing_approval(self) -> list[AccessRequest]:
        """Return the access requests that need an approval, or none if an approval would not be enough."""
        held = []
        for request in self._required:
            await let_others_run()
            if not self._revision.permits(self.principal, request):
                if not self._revision.permits(self.principal.given(approved=True), request):
                    return []
                held.append(request)
        return held
