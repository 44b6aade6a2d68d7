"""A client that holds a DPoP key (RFC 9449)."""

from collections.abc import Callable
from typing import Any

from conformance.kit.answer import Answer, Json, list_at, text_at
from conformance.kit.endpoint import Endpoint
from conformance.kit.jose import Key, now, s256
from conformance.kit.run import Run
from conformance.kit.wires import unique
from conformance.outcomes import Failed


class Holder:
    """It has a bound token of the first client, and the newest nonce."""

    def __init__(self, run: Run, agent: Endpoint | None = None) -> None:
        if not list_at(run.oauth.metadata, "dpop_signing_alg_values_supported"):
            raise Failed("the authorization server does not offer DPoP, which the strict profile needs")
        self.agent, self.key, self._run = agent or run.agent, Key.new(), run
        self.nonce: str | None = None
        self.token = ""
        for _ in range(2):  # The first answer may only give a nonce.
            answer = run.oauth.ask("first", {"DPoP": self.proof(htu=run.oauth.endpoint("token"), ath=None)})
            self.nonce = answer.headers.get("dpop-nonce", self.nonce)
            if answer.ok:
                break
        run.accepted(answer, "a token request with a proof")
        if text_at(answer.json, "token_type").lower() != "dpop":
            raise Failed("a token request with a proof gives a token that is not bound")
        self.token = text_at(answer.json, "access_token")
        self.accepted()

    def claims(self, **changes: Any) -> Json:
        claims = {"jti": unique("proof"), "htm": "POST", "htu": self.agent.send_url, "iat": now()}
        return claims | {"ath": s256(self.token), "nonce": self.nonce} | changes

    def proof(self, key: Key | None = None, header: Json | None = None, **changes: Any) -> str:
        key = key or self.key
        return key.sign(self.claims(**changes), {"typ": "dpop+jwt", "jwk": key.bare_jwk, "kid": None} | (header or {}))

    def send(self, *proofs: str) -> Answer:
        answer = self.agent.send(None, {"Authorization": f"DPoP {self.token}", "DPoP": proofs})
        self.nonce = answer.headers.get("dpop-nonce", self.nonce)
        return answer

    def accepted(self) -> None:
        self._run.accepted(self._send_fresh(self.proof), "the bound token with a good proof")

    def refused(self, proofs: dict[str, Callable[[], str]]) -> None:
        for what, make in proofs.items():
            self._run.refused(self._send_fresh(make), what, 400, 401)
        self.accepted()

    def _send_fresh(self, make: Callable[[], str]) -> Answer:
        """With the newest nonce: a refusal for an old one says nothing about the rest of the proof."""
        answer = self.send(make())
        return self.send(make()) if "use_dpop_nonce" in answer.headers.get("www-authenticate", "") else answer
