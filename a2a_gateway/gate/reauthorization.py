"""Continuous authorization. A call to an agent can last an hour, and a read can wait in a queue for minutes."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.gate.call import Call, CallContext, Exchange, UpstreamCall
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import invalid_token, no_longer_valid
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.call_approvals import ApprovalRow
from a2a_gateway.state.deny_list import DenyList

log = logging.getLogger(__name__)

RECHECK_SECONDS = 0.4  # A forbidden call ends within a second, even if a round of checks takes a while.
_TURN_SECONDS = 0.01  # A round of checks then lets other work run.
_DECISION_SECONDS = 3  # A rule may read the time.


class AuthorizedCall(msgspec.Struct, eq=False):
    """A permitted call, with the principal and the revision under which it was last authorized."""

    call: Call
    principal: Principal
    revision: Revision
    extras: Sequence[AccessRequest]
    """The optional permissions that the call was granted and is using."""
    task: asyncio.Task[object]
    grant: ApprovalRow | None = None
    """The approval that the call has used up."""
    at: float = msgspec.field(default_factory=time.monotonic)
    has_emitted: bool = False
    """Whether an event was sent. A tool call becomes a stream with its first event."""
    ends_at: float = math.inf
    """When the call reaches the limit `stream_seconds`."""
    refusal: Refusal | None = None
    """Why the reauthorizer has cancelled the task, if it has."""


@dataclass(frozen=True)
class Reauthorizer:
    """The reauthorizer checks open calls against the current policy, locks and `stream_seconds`, and cancels them."""

    _active_policy: ActivePolicy
    _authenticator: Authenticator
    _deny_list: DenyList
    _stream_seconds: float
    ends_streams_at_expiry: bool
    _running: set[AuthorizedCall] = field(default_factory=set)

    async def run(
        self, authorized: AuthorizedCall, context: CallContext, exchange: Exchange
    ) -> tuple[object, Refusal | None]:
        """Perform a call for as long as it is permitted, and check once more at its end. Raises Refusal.

        Returns its reply, and the refusal to send instead if the binding cannot carry that.
        """
        authorized.ends_at = time.monotonic() + self._stream_seconds
        self._running.add(authorized)
        try:
            reply = await authorized.call.perform(context)
            withheld = await exchange.prepare_reply(reply)
        except asyncio.CancelledError:
            if not authorized.refusal:
                raise
            raise authorized.refusal from None
        finally:
            self._running.remove(authorized)
            if authorized.refusal:
                authorized.task.uncancel()
        if refusal := authorized.refusal or self._refusal_for(authorized):
            raise refusal
        return reply, withheld

    async def confirm(self, authorized: AuthorizedCall) -> None:
        """Return only if a running call may send an event. It raises no Refusal, which the call could catch."""
        if authorized.refusal or authorized not in self._running:
            raise asyncio.CancelledError
        if not self._recheck(authorized):
            await asyncio.Event().wait()  # Until the cancellation arrives.

    async def recheck_all(self) -> None:
        turn_began = time.monotonic()
        for authorized in list(self._running):
            if time.monotonic() >= turn_began + _TURN_SECONDS:
                await asyncio.sleep(0)
                turn_began = time.monotonic()
            if authorized in self._running and not authorized.refusal:
                self._recheck(authorized)

    def _recheck(self, authorized: AuthorizedCall) -> bool:
        """Return whether the call may go on, and cancel its task if not."""
        if refusal := self._refusal_for(authorized):
            authorized.refusal = refusal
            authorized.task.cancel()
        return not refusal

    def _refusal_for(self, authorized: AuthorizedCall) -> Refusal | None:
        try:
            self._check(authorized)
        except Refusal as refusal:
            return refusal
        except Exception:
            log.exception("a call's permissions could not be checked")
            return Refusal(Reason.INTERNAL_ERROR, "The gateway failed.", cause="its permissions could not be checked")
        return None

    def _check(self, authorized: AuthorizedCall) -> None:
        """Raise Refusal if the call must end. Policy is asked only if its inputs changed or its decision is old."""
        if (now := time.monotonic()) >= authorized.ends_at:
            message = f"The call ran for longer than the limit stream_seconds ({self._stream_seconds:g})."
            raise Refusal(Reason.UPSTREAM_TIMEOUT, message, cause="over stream_seconds")
        call, earlier, revision = authorized.call, authorized.principal, self._active_policy.revision
        if earlier.is_anonymous or not (isinstance(call, UpstreamCall) or call.is_read_only):
            return
        self._deny_list.require_current()
        if call.streams or authorized.has_emitted:
            self._require_unexpired(authorized)
        principal, has_changed = earlier, revision is not authorized.revision
        if has_changed or not earlier.is_fixed:
            principal = self._authenticator.current_principal(earlier.identity, revision, earlier.expires_at)
            # A taint from its own response does not end a call.
            principal = principal.given(**msgspec.structs.asdict(earlier.request_context))
            has_changed = has_changed or _attributes(principal) != _attributes(earlier)
        self._deny_list.require_active(principal)
        if isinstance(call, UpstreamCall):
            call.recheck_upstream(revision)
        if has_changed or now >= authorized.at + _DECISION_SECONDS:
            if principal.project != earlier.project:
                raise no_longer_valid("its project has changed")
            requests = call.access_requests_under(revision) if isinstance(call, UpstreamCall) else call.access_requests
            if not has_changed:  # Decisions on arguments are not cached, and one call can need a hundred.
                is_timed = revision.policy.may_change_with_time
                requests = [each for each in requests if not revision.declared_for(each) or is_timed(each)]
            revision.require(principal, [*requests, *authorized.extras])
            authorized.principal, authorized.revision, authorized.at = principal, revision, time.monotonic()

    def _require_unexpired(self, authorized: AuthorizedCall) -> None:
        """Raise Refusal for a stream whose token has expired.

        An external token's expiry always counts, because the gateway never hears that such a token was revoked. The
        expiry of the gateway's own token counts only with `ends_streams_at_expiry`.

        A call with a single response may finish, or a client would lose a response whenever its token expired.
        """
        principal, streams = authorized.principal, authorized.call.streams
        own = principal.expires_at if self.ends_streams_at_expiry and streams else None
        external = principal.identity.subject.expires_at
        if (own and clock.now() >= own) or (external and clock.system() >= external):
            raise invalid_token("The access token has expired.", "expired")


def _attributes(principal: Principal) -> list[object]:
    return [principal.entity.attributes, *(actor.entity.attributes for actor in principal.actors)]
