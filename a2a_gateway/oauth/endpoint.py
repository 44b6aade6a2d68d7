"""The token endpoint: a form in, and an answer out once its audit record is durable."""

import time
from urllib.parse import parse_qsl

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.quotas import Allowance, Quotas
from a2a_gateway.gate.state import SharedState
from a2a_gateway.identity.tokens import CLOCK_SKEW_SECONDS, AccessTokens
from a2a_gateway.oauth.authlib_core import Answer, TokenAttempt
from a2a_gateway.store.store import Store
from a2a_gateway.store.transaction import Transaction

MAX_FORM_BYTES = 32 * 1024  # The largest part is a client assertion.
_MAX_FORM_FIELDS = 32


class TokenEndpoint:
    def __init__(
        self,
        in_force: InForce,
        tokens: AccessTokens,
        state: SharedState,
        quotas: Quotas,
        audit: AuditLog,
        store: Store,
        limits: Limits,
    ) -> None:
        self._in_force, self._tokens, self._state, self._quotas = in_force, tokens, state, quotas
        self._audit, self._store, self._limits = audit, store, limits

    async def answer(self, body: bytes, authorizations: list[str], record: Record) -> Answer:
        """`record` comes with the request's id and address, and is completed here."""
        attempt = TokenAttempt(self._in_force.revision, self._tokens, self._limits.assertion_seconds, time.time())
        record.revision = attempt.revision.id
        try:
            form = _read_form(body, authorizations)
        except ValueError as error:
            return await self.refuse(error_answer(400, "invalid_request", str(error)), record)
        answer = attempt.answer(form, authorizations[0] if authorizations else None)
        try:
            with self._store.transaction() as changes:
                return await self._conclude(attempt, answer, record, changes)
        except Refusal as refusal:
            record.cause = refusal.cause
            return await self.refuse(_unavailable(refusal), record)

    async def refuse(self, answer: Answer, record: Record) -> Answer:
        record.outcome, record.reason = "deny", answer.body["error"]
        try:
            await (self._audit.write(record) if record.principal_uid else self._audit.write_anonymous(record))
        except Refusal as unrecorded:
            self._audit.count(record)
            return _unavailable(unrecorded)
        return answer

    async def _conclude(self, attempt: TokenAttempt, answer: Answer, record: Record, changes: Transaction) -> Answer:
        principal, claims = attempt.principal, attempt.assertion_claims
        if principal and claims:
            remember_until = claims["exp"] + 2 * CLOCK_SKEW_SECONDS
            if not await self._state.use_once(changes, principal.uid, claims["jti"], remember_until):
                principal, answer = (None, error_answer(401, "invalid_client", "The assertion was used before."))
        if answer.body.get("error") == "invalid_client":
            record.details = {"claimed_client": attempt.claimed_client} if attempt.claimed_client else {}
            # Only the holder of the key learns more, so the endpoint does not show which clients exist.
            if attempt.assertion_is_signed:
                record.cause = answer.body.get("error_description")
            answer = error_answer(401, "invalid_client", record.cause or "Client authentication failed.")
        if principal is None:
            return await self.refuse(answer, record)

        record.name_principal(principal)
        await self._quotas.spend_call(principal, attempt.revision, Allowance("tokens"))
        if answer.status == 200:
            record.outcome = "allow"
            record.details = {"scope": answer.body["scope"], "audience": attempt.audience}
        else:
            record.outcome, record.reason = "deny", answer.body["error"]
        changes.add(self._audit.row(record))
        await changes.commit(admitted=False)
        return answer


def error_answer(status: int, error: str, description: str) -> Answer:
    headers = {"WWW-Authenticate": 'Basic realm="a2a-gateway"'} if status == 401 else {}
    return Answer(status, {"error": error, "error_description": description}, headers)


def _unavailable(refusal: Refusal) -> Answer:
    body = {"error": "temporarily_unavailable", "error_description": refusal.message}
    return Answer(refusal.reason.http_status, body, {"Retry-After": str(refusal.retry_after or 1)})


def _read_form(body: bytes, authorizations: list[str]) -> dict[str, str]:
    try:
        # RFC 6749 §3.2: a parameter without a value counts as left out, which is what parse_qsl does.
        pairs = parse_qsl(body.decode(), errors="strict", max_num_fields=_MAX_FORM_FIELDS)
    except ValueError:
        raise ValueError("The body is not a UTF-8 form of a few fields.") from None
    form = dict(pairs)
    if len(form) != len(pairs):
        raise ValueError("A parameter is repeated.")
    if len(authorizations) + ("client_secret" in form) + ("client_assertion" in form) > 1:
        raise ValueError("Authenticate in one way only.")
    if "grant_type" not in form:
        raise ValueError("grant_type is missing.")
    # Authlib quotes it in an error, where only plain ASCII may stand.
    if not form["grant_type"].replace("_", "").isalpha() or not form["grant_type"].isascii():
        form["grant_type"] = "other"
    return form
