"""What the token, revocation and introspection endpoints share: a form in, and an answer once it is recorded."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from a2a_gateway._lib import clock
from a2a_gateway.audit.records import Record
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call_limits import RateBucket
from a2a_gateway.identity.dpop import DpopProof
from a2a_gateway.identity.principal import CallerIdentity
from a2a_gateway.identity.tokens import TokenBinding
from a2a_gateway.jose.jws import CLOCK_SKEW_SECONDS
from a2a_gateway.oauth.client_authentication import ClientAuthAttempt, invalid_client
from a2a_gateway.oauth.client_request import Authority, ClientRequest, refused_as
from a2a_gateway.oauth.forms import Form, OAuthError
from a2a_gateway.state.dpop import ProofOfPossession
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.telemetry.observation import current_observation

log = logging.getLogger(__name__)

Handler = Callable[[ClientRequest], Awaitable[dict[str, Any]]]
REVOKE_ACTION = "RevokeToken"
_FAILED_LOGINS = ("invalid_client", "invalid_grant", "invalid_dpop_proof")


@dataclass(frozen=True)
class UnverifiedClientRequest:
    form: Form
    authorizations: list[str]
    evidence: ProofOfPossession


@dataclass(frozen=True)
class OAuthResponse:
    status: int
    body: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)


async def answer(
    authority: Authority, handler: Handler, receive: Callable[[], Awaitable[UnverifiedClientRequest]], record: Record
) -> OAuthResponse:
    """`record` comes with the request's id, action and address, and is completed here."""
    with authority.store.transaction() as changes:
        request = None
        try:
            request = await _log_in(authority, await receive(), record, changes)
            answered = OAuthResponse(200, await handler(request))
            record.outcome = "allow"
        except (OAuthError, Refusal) as error:
            answered = _refusing(await counted(authority, error, record), record)
            if isinstance(error, Refusal) and error.reason is Reason.DISK_FULL:  # Its record would use the reserve.
                if observation := current_observation():
                    observation.note(record, is_only_counted=True)
                record.id = authority.audit.count(record)
                return answered
        except Exception as error:
            log.exception("decision %s failed", record.id)
            changes.abandon()
            failure = OAuthError("server_error", "The gateway failed.", cause=type(error).__name__, status=500)
            answered = _refusing(failure, record)
        try:
            await write_record(authority, record, changes, has_revoked=bool(request and request.revoked))
        except Refusal as unrecorded:
            answered = _refusing(unrecorded, record)
            authority.audit.count(record)
        return answered


async def counted(authority: Authority, error: OAuthError | Refusal, record: Record) -> OAuthError | Refusal:
    """The error, or 429 for a stranger who has had too many of them."""
    if isinstance(error, OAuthError) and error.error in _FAILED_LOGINS and not record.principal_uid:
        try:
            await authority.call_limiter.count_failed_login(record.address or "")
        except Refusal as too_many:
            return too_many
    return error


async def write_record(
    authority: Authority, record: Record, changes: Transaction, *, has_revoked: bool = False
) -> None:
    """If it is only counted, `changes` is not committed, and the record takes its summary's id."""
    # A locked client may still ask to revoke. A record that names a resource is of a decision by policy.
    is_repeatable = (record.outcome == "deny" or record.action == REVOKE_ACTION) and not (
        has_revoked or record.resource
    )
    summary_id = authority.audit.count_if_repeated(record) if record.principal_uid and is_repeatable else None
    if observation := current_observation():
        observation.note(record, is_only_counted=summary_id is not None)
    if summary_id:
        record.id = summary_id
    elif record.principal_uid:
        changes.add(authority.audit.row(record))
        await changes.commit(admitted=False)
    else:
        await authority.audit.write_anonymous(record)


async def _log_in(
    authority: Authority, posted: UnverifiedClientRequest, record: Record, changes: Transaction
) -> ClientRequest:
    revision, now, evidence = authority.active_policy.revision, clock.now(), posted.evidence
    record.revision = revision.id
    # First, so that a client which is sent for a nonce has not used up its assertion or its code.
    proof = _checked_proof(authority, evidence) if evidence.proofs else None
    attempt = ClientAuthAttempt(revision.clients, authority.settings, now)
    try:
        client, login = attempt.run(posted.form, posted.authorizations, evidence.certificate)
    finally:
        record.details = {"claimed_client": attempt.claimed_client} if attempt.claimed_client else {}
    if claims := attempt.assertion_claims:
        remember_until = claims["exp"] + 2 * CLOCK_SKEW_SECONDS
        if not await authority.replay_cache.use_once(changes, login.uid, claims["jti"], remember_until):
            raise invalid_client("The assertion was used before.")
    binding = TokenBinding(jkt=proof.jkt) if proof else TokenBinding(certificate=evidence.certificate or "")
    identity = CallerIdentity(subject=binding.apply_to(login), scopes=tuple(client.entry.scopes))
    try:
        caller = await authority.authenticator.resolve(identity, revision, None)
        if not client.entry.public:
            record.details = {}
            record.name_principal(caller)
        authority.write_limiter.begin(caller, "tokens")
        if not client.entry.public:
            await authority.call_limiter.spend_call(
                caller, RateBucket(f"tokens/{_acting_for(authority, posted.form, now)}")
            )
    except Refusal:
        if claims:  # It achieved nothing. Only the client's rate bounds how many ids memory holds.
            await authority.replay_cache.forget_use(login.uid, claims["jti"])
        raise
    if proof:
        with refused_as("invalid_dpop_proof"):
            await authority.dpop.use_up(proof)
    return ClientRequest(authority, revision, now, posted.form, client, login, caller, binding, record, changes)


def _acting_for(authority: Authority, form: Form, now: float) -> str:
    """An agent's exchanges count apart for each of its callers, so that one's flood leaves the others served."""
    if "subject_token" in form:
        with suppress(Refusal):
            subject = authority.upstream_tokens.read(form["subject_token"], now)[0].identity.subject
            return f"{subject.uid}/{subject.outsider}"
    return ""


def _checked_proof(authority: Authority, evidence: ProofOfPossession) -> DpopProof:
    try:
        return authority.dpop.verify(evidence, None)
    except Refusal as refusal:
        error = "use_dpop_nonce" if refusal.reason is Reason.NONCE_REQUIRED else "invalid_dpop_proof"
        raise OAuthError(error, refusal.message, cause=refusal.cause) from None


def _refusing(error: OAuthError | Refusal, record: Record) -> OAuthResponse:
    if isinstance(error, Refusal):
        headers = {"Retry-After": str(error.retry_after or 1)}
        error = OAuthError("temporarily_unavailable", error.message, cause=error.cause, status=error.reason.http_status)
    else:
        headers = {"WWW-Authenticate": 'Basic realm="a2a-gateway"'} if error.status == 401 else {}
    record.outcome, record.reason, record.cause = "deny", error.error, error.cause
    return OAuthResponse(error.status, {"error": error.error, "error_description": error.description}, headers)
