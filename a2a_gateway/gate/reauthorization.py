"""Calls to agents can last an hour, and reads can queue for minutes, so both are held to their rights meanwhile."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from a2a_gateway._lib import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.gate.call import Call, UpstreamCall
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import invalid_token, no_longer_valid
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision

log = logging.getLogger(__name__)

RECHECK_SECONDS = 0.4  # What is forbidden ends within a second, even if a round takes a while.
_CALLS_PER_TURN = 50
_VERDICT_SECONDS = 3  # A rule may read the time. Only then does asking again cost more than a look-up.


@dataclass
class AuthorizedCall:
    call: Call
    principal: Principal
    revision: Revision
    extras: Sequence[AccessRequest]
    """The rights that it could have done without, and is using."""
    at: float = field(default_factory=time.monotonic)
    has_emitted: bool = False
    """A tool's call becomes a stream with its first event."""


class Reauthorizer:
    def __init__(self, active_policy: ActivePolicy, callers: Authenticator, *, ends_streams_at_expiry: bool) -> None:
        self._active_policy, self._authenticator, self._ends_streams_at_expiry = (
            active_policy,
            callers,
            ends_streams_at_expiry,
        )
        self._looks: set[Callable[[], None]] = set()

    @contextmanager
    def over(self, authorized: AuthorizedCall, deadline: asyncio.Timeout) -> Iterator[Callable[[], Awaitable[None]]]:
        """Cuts the call short by its `deadline`, and raises the reason. Yields what to await before each reply."""
        refusals: list[Refusal] = []

        def look() -> None:
            if not (refusals or deadline.expired()) and (refusal := self._objection(authorized)):
                refusals.append(refusal)
                deadline.reschedule(0)

        async def look_now() -> None:
            look()
            if refusals:  # Not raised here, where the call could catch it and go on.
                await asyncio.Event().wait()

        self._looks.add(look)
        try:
            yield look_now
        except asyncio.CancelledError:
            if refusals and deadline.expired():
                raise refusals[0] from None
            raise
        finally:
            self._looks.discard(look)

    async def recheck_all(self) -> None:
        for number, look in enumerate(list(self._looks), 1):
            if not number % _CALLS_PER_TURN:
                await asyncio.sleep(0)
            if look in self._looks:
                look()

    def _objection(self, authorized: AuthorizedCall) -> Refusal | None:
        try:
            self._check(authorized)
        except Refusal as refusal:
            return refusal
        except Exception:
            log.exception("a call's rights could not be checked")
            return Refusal(Reason.INTERNAL_ERROR, "The gateway failed.", cause="its rights could not be checked")
        return None

    def _check(self, authorized: AuthorizedCall) -> None:
        """Policy is asked again only if what it was asked about has changed, or its answer has aged."""
        call, earlier, revision = authorized.call, authorized.principal, self._active_policy.revision
        if earlier.is_anonymous or not (isinstance(call, UpstreamCall) or call.is_read_only):
            return
        self._require_unexpired(authorized)
        principal = self._authenticator.as_of(earlier.identity, revision, earlier.expires_at)
        if (
            principal.request_context != earlier.request_context
        ):  # A taint that its own reply brought does not end a call.
            principal = replace(principal, request_context=earlier.request_context)
        self._authenticator.deny_list.require_active(principal)
        if isinstance(call, UpstreamCall):
            call.recheck_upstream(revision)
        is_stale = revision is not authorized.revision or time.monotonic() >= authorized.at + _VERDICT_SECONDS
        if is_stale or (principal is not earlier and _attributes(principal) != _attributes(earlier)):
            if principal.project != earlier.project:
                raise no_longer_valid("its project has changed")
            access_requests = (
                call.access_requests_under(revision) if isinstance(call, UpstreamCall) else call.access_requests
            )
            revision.require(principal, [*access_requests, *authorized.extras])
            authorized.principal, authorized.revision, authorized.at = principal, revision, time.monotonic()

    def _require_unexpired(self, authorized: AuthorizedCall) -> None:
        """The gateway never hears that an outside token was revoked, so a stream does not outlast one.

        A call that waits for its one answer gets it, or a client would lose an answer whenever its token ran out.
        """
        principal, streams = authorized.principal, authorized.call.streams
        own = principal.expires_at if self._ends_streams_at_expiry and streams else None
        outside = principal.identity.subject.expires_at
        if (streams or authorized.has_emitted) and (
            (own and clock.now() >= own) or (outside and time.time() >= outside)
        ):
            raise invalid_token("The access token has expired.", "expired")


def _attributes(principal: Principal) -> list[object]:
    return [principal.entity.attributes, *(actor.entity.attributes for actor in principal.actors)]
