"""The one path."""

import asyncio
import logging
import time
from contextlib import nullcontext

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call, Exchange, Permit
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.quotas import Quotas
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.trail import Trail
from a2a_gateway.identity.principal import ANONYMOUS, Principal
from a2a_gateway.identity.tokens import AccessTokens
from a2a_gateway.store.store import Store

log = logging.getLogger(__name__)


class Gate:
    def __init__(
        self, in_force: InForce, tokens: AccessTokens, quotas: Quotas, audit: AuditLog, store: Store, limits: Limits
    ) -> None:
        self._in_force, self._tokens, self._quotas = in_force, tokens, quotas
        self._audit, self._store, self._limits = audit, store, limits

    async def handle(self, exchange: Exchange) -> None:
        trail = Trail(self._audit, exchange.decision_id, exchange.address)
        try:
            trail.stage = "authenticate"
            revision = self._in_force.revision
            principal = self._authenticate(exchange, revision, trail)

            trail.stage = "limit"
            await self._quotas.spend_call(principal, revision)
            async with self._quotas.call_slot(principal):
                trail.stage = "inspect"
                await exchange.receive()
                call = await self._decide(exchange, principal, revision, trail)

                async with self._quotas.stream_slot(principal) if call.streams else nullcontext():
                    await trail.allow()
                    trail.stage = "perform"
                    reply = await self._perform(call, exchange, trail)
        except Refusal as refusal:
            await exchange.send_refusal(await trail.refuse(refusal))
        except asyncio.CancelledError:  # The caller left its stream, or the gateway is stopping.
            await exchange.send_refusal(await trail.interrupt())
        except Exception as error:
            log.exception("decision %s failed", exchange.decision_id)
            failure = Refusal(Reason.INTERNAL_ERROR, "The gateway failed.", cause=type(error).__name__)
            await exchange.send_refusal(await trail.refuse(failure))
        else:
            await exchange.send_reply(reply)

    def _authenticate(self, exchange: Exchange, revision: Revision, trail: Trail) -> Principal:
        token = exchange.access_token()
        if token is None:
            principal = ANONYMOUS
        else:
            principal = self._tokens.verify(token, revision.clients, exchange.agent_name, time.time())
        trail.identify(principal, revision)
        return principal

    async def _decide(self, exchange: Exchange, principal: Principal, revision: Revision, trail: Trail) -> Call:
        """Under the revision that is in force when it ends, so that no slow step keeps old rights alive."""
        while True:
            if revision is not self._in_force.revision:
                trail.stage, revision = "authenticate", self._in_force.revision
                principal = self._authenticate(exchange, revision, trail)

            trail.stage = "inspect"
            call = exchange.as_call(principal, revision)
            trail.describe(call)

            trail.stage = "authorize"
            await _authorize(principal, call, revision, trail)

            trail.stage = "check"
            await call.check()
            if revision is self._in_force.revision:
                return call

    async def _perform(self, call: Call, exchange: Exchange, trail: Trail) -> object:
        """Nothing reaches the caller before what it depends on is durable."""
        with self._store.transaction() as changes:

            async def emit(event: object) -> None:
                await changes.commit()
                trail.note_event(event)
                await exchange.send_event(event)

            try:
                async with asyncio.timeout(self._limits.stream_seconds):
                    reply = await call.perform(Permit(exchange.decision_id, changes, emit, trail.details))
            except TimeoutError:
                message = f"The call ran for longer than the limit stream_seconds ({self._limits.stream_seconds:g})."
                raise Refusal(Reason.UPSTREAM_TIMEOUT, message, cause="over stream_seconds") from None
            await trail.finish(reply, changes)
            return reply


async def _authorize(principal: Principal, call: Call, revision: Revision, trail: Trail) -> None:
    now = time.time()
    for number, demand in enumerate(dict.fromkeys(call.demands)):
        if number:
            await asyncio.sleep(0)  # A commit can have thousands, and other calls must not wait for them.
        scope, what = demand.action.group, f"{demand.action.name} on {demand.resource}"
        if scope not in principal.scopes:
            trail.note_verdict(demand, None)
            raise Refusal(Reason.INSUFFICIENT_SCOPE, f'{what} needs the scope "{scope}".', metadata={"scope": scope})
        verdict = revision.policy.decide(principal.entity, demand, auth_method=principal.auth_method, now=now)
        trail.note_verdict(demand, verdict)
        if not verdict.allowed:
            cause = "a rule failed" if verdict.failed else "forbidden" if verdict.rules else "no rule permits it"
            raise Refusal(Reason.POLICY_DENIED, f"Policy does not permit {what}.", cause=cause)
