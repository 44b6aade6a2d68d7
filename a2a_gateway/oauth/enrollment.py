"""The enrollment endpoint, at which a partner that has no login asks to become a client, with its signed card."""

import asyncio
import hashlib
from dataclasses import dataclass

import msgspec

from a2a_gateway._lib import clock, strict_json
from a2a_gateway._lib.text import timestamp
from a2a_gateway.audit.records import Record
from a2a_gateway.cards import CardError
from a2a_gateway.config.settings import Settings
from a2a_gateway.errors import Refusal, over_limit
from a2a_gateway.gate.call_limits import rate_limited
from a2a_gateway.gate.write_limits import disk_full
from a2a_gateway.identity.clients import ClientCardBinding
from a2a_gateway.identity.enrolled_clients import EnrollmentRequest
from a2a_gateway.identity.enrollment_proof import EnrollmentClaims, EnrollmentProofError, verify_enrollment
from a2a_gateway.oauth.forms import Json, OAuthError
from a2a_gateway.oauth.metadata import ENROLL_PATH
from a2a_gateway.reload.enrollment import EnrollmentRegistrar
from a2a_gateway.reload.signer_approval import NeedsAnAdmin
from a2a_gateway.state.enrollment_requests import Enrollment, network_of
from a2a_gateway.state.rate_limiter import RateLimiter
from a2a_gateway.state.replay_cache import ReplayCache
from a2a_gateway.store.disk import DiskMonitor
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.a2a.client_cards import verify_client_card

_MAX_LISTED_CHARACTERS = 200  # Of a card's name and provider, which are kept for listings.


class _EnrollmentBody(msgspec.Struct, forbid_unknown_fields=True):
    """The body of a request to enroll. It has nothing that the proof does not cover."""

    card: str
    proof: str


@dataclass(frozen=True)
class EnrollmentEndpoint:
    """The enrollment endpoint verifies requests, and tells their senders the outcome. It fetches nothing."""

    _settings: Settings
    _registrar: EnrollmentRegistrar
    _replay_cache: ReplayCache
    _rate_limiter: RateLimiter
    _disk: DiskMonitor

    async def admit(self, address: str) -> None:
        """Count a request against its address, before its body is read. Raises Refusal or OAuthError."""
        self._require_enabled()
        limit = self._settings.enrollment.requests_per_minute
        if wait := self._rate_limiter.spend(f"enrollments/{network_of(address)}", limit / 60, limit):
            raise rate_limited("requests_per_minute", limit, wait, "address")
        if (state := self._disk.space.state) != "ok":
            raise disk_full(state)

    async def enroll(self, body: bytes, record: Record, changes: Transaction) -> Json:
        claims, request = await asyncio.to_thread(self._verified, body)
        record.details["fingerprint"] = request.fingerprint
        try:
            self._registrar.require_unlocked(request)
        except Refusal as locked:
            raise OAuthError("access_denied", locked.message, cause=locked.cause, status=403) from None
        # The id is durable only if the request is new. A repeat changes nothing, and must not fill the disk.
        if not await self._replay_cache.use_once(changes, f"enrollment/{request.fingerprint}", claims.jti, claims.exp):
            raise _invalid("invalid_proof", "The proof is not valid: it has been used.")
        enrollment, waits = None, {}
        try:
            approval = _event("ApproveEnrollment", record)
            enrollment = await self._registrar.approve_by_pin(request, self._settings.limits, changes, approval)
        except NeedsAnAdmin as why:
            waits = {"waits_because": str(why)}
        if enrollment is None:
            event = _event("RequestEnrollment", record)
            event.details |= waits
            enrollment = await self._registrar.submit(request, record.address or "", changes, event)
        record.details["enrollment"] = enrollment.id
        return self._answer(enrollment) | waits

    def status(self, request_id: str) -> Json:
        self._require_enabled()
        try:
            return self._answer(self._registrar.find(request_id))
        except Refusal:
            raise OAuthError("not_found", "There is no such enrollment; it may have expired.", status=404) from None

    def _require_enabled(self) -> None:
        if not self._settings.enrollment.enabled:
            raise OAuthError("not_found", "Enrollment is turned off at this gateway.", status=404)

    def _verified(self, body: bytes) -> tuple[EnrollmentClaims, EnrollmentRequest]:
        try:
            sent = msgspec.convert(strict_json.loads(body), _EnrollmentBody)
        except (strict_json.JsonError, msgspec.ValidationError):
            raise _invalid("invalid_request", "Send a JSON object with only card and proof, both strings.") from None
        if len(sent.card.encode()) > (most := self._settings.enrollment.card_bytes):
            raise unreadable(over_limit("The card", "card_bytes", most))
        try:
            proof = verify_enrollment(sent.card, sent.proof, self._settings.public_url, clock.system())
            binding = ClientCardBinding((proof.signing_key,), None, None, None)
            verified, facts, _ = verify_client_card(binding, sent.card, self._settings.limits)
        except EnrollmentProofError as error:
            raise _invalid("invalid_proof", f"The proof is not valid: {error}.") from None
        except CardError as error:
            raise _invalid("invalid_card", f"The card does not verify with the proof's key: {error}.") from None
        if not (isinstance(card_name := verified.card.get("name"), str) and card_name.strip()):
            raise _invalid("invalid_card", "The signed part of the card has no name.")
        signer, login = proof.signing_key, proof.login_key
        asked = [signer.thumbprint, verified.digest, proof.claims.jwks_uri or login.thumbprint, proof.claims.name]
        return proof.claims, EnrollmentRequest(
            digest=hashlib.sha256(msgspec.json.encode(asked)).hexdigest(),
            card=sent.card,
            card_name=card_name[:_MAX_LISTED_CHARACTERS],
            card_provider=facts.provider[:_MAX_LISTED_CHARACTERS],
            signing_key=signer.as_jwk(),
            fingerprint=signer.thumbprint,
            login_key=login.as_jwk(),
            login_fingerprint=login.thumbprint,
            key_names=(*facts.signer_names, login.thumbprint),
            name=proof.claims.name,
            keys_url=proof.claims.jwks_uri,
            issued_at=proof.claims.iat,
        )

    def _answer(self, enrollment: Enrollment) -> Json:
        answer = {"id": enrollment.id, "state": enrollment.state, "fingerprint": enrollment.request.fingerprint}
        answer["status_url"] = f"{self._settings.public_url}{ENROLL_PATH}/{enrollment.id}"
        if client := self._registrar.client_of(enrollment.id):
            answer["client_id"] = client.name
        elif enrollment.state != "removed":
            answer["expires_at"] = timestamp(enrollment.expires_at)
        return answer


def _event(action: str, decision: Record) -> Record:
    return Record(
        kind="event", action=action, outcome="ok", address=decision.address, details={"decision_id": decision.id}
    )


def unreadable(refusal: Refusal) -> OAuthError:
    return OAuthError("invalid_request", refusal.message, cause=refusal.cause, status=refusal.reason.http_status)


def _invalid(error: str, description: str) -> OAuthError:
    return OAuthError(error, description, cause=description[:300])
