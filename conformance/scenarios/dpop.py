"""The DPoP client sends requests with a bound token and a proof (RFC 9449)."""

from collections.abc import Callable
from typing import Any

from conformance.client.endpoint import ProtectedEndpoint
from conformance.client.http import Headers
from conformance.client.response import Response
from conformance.errors import CheckFailed
from conformance.markers import unique
from conformance.protocol.jose import SigningKey, now, s256
from conformance.protocol.json_values import Json, list_at, text_at
from conformance.suite_run import SuiteRun


class DpopClient:
    """A DPoP client has a key, a token of the client `first` that is bound to the key, and the newest nonce."""

    def __init__(self, run: SuiteRun, endpoint: ProtectedEndpoint | None = None) -> None:
        if not list_at(run.oauth.metadata, "dpop_signing_alg_values_supported"):
            raise CheckFailed("the authorization server does not offer DPoP, which the strict profile needs")
        self.endpoint, self.key, self._run = endpoint or run.endpoint, SigningKey.new(), run
        self.nonce: str | None = None
        self.token = ""
        for _ in range(2):  # The first response may only supply a nonce.
            response = run.oauth.request_token("first", {"DPoP": self.proof(htu=run.oauth.endpoint("token"), ath=None)})
            self.nonce = response.headers.get("dpop-nonce", self.nonce)
            if response.ok:
                break
        run.accepted(response, "a token request with a proof")
        if text_at(response.json, "token_type").lower() != "dpop":
            raise CheckFailed("a token request with a proof gives a token that is not bound")
        self.token = text_at(response.json, "access_token")
        for _ in range(2):
            if not (refusal := self.endpoint.begin(lambda: self._headers(self.proof()))):
                break
            self.nonce = refusal.headers.get("dpop-nonce", self.nonce)
        self.accepted()

    def _headers(self, *proofs: str) -> Headers:
        return {"Authorization": f"DPoP {self.token}", "DPoP": proofs}

    def claims(self, **changes: Any) -> Json:
        claims = {"jti": unique("proof"), "htm": "POST", "htu": self.endpoint.send_url, "iat": now()}
        return claims | {"ath": s256(self.token), "nonce": self.nonce} | changes

    def proof(self, key: SigningKey | None = None, header: Json | None = None, **changes: Any) -> str:
        key = key or self.key
        return key.sign(self.claims(**changes), {"typ": "dpop+jwt", "jwk": key.bare_jwk, "kid": None} | (header or {}))

    def send(self, *proofs: str) -> Response:
        response = self.endpoint.send(None, self._headers(*proofs))
        self.nonce = response.headers.get("dpop-nonce", self.nonce)
        return response

    def accepted(self) -> None:
        """Expect a message with a valid proof to succeed."""
        self._run.accepted(self._send_fresh(self.proof), "the bound token with a good proof")

    def refused(self, what: str, make: Callable[[], str]) -> None:
        """Expect a message with the proof that `make` returns to be refused."""
        self._run.refused(self._send_fresh(make), what, 400, 401)

    def _send_fresh(self, make: Callable[[], str]) -> Response:
        """Send a proof with the newest nonce, because a refusal for an old nonce says nothing about the proof."""
        response = self.send(make())
        return self.send(make()) if "use_dpop_nonce" in response.headers.get("www-authenticate", "") else response
