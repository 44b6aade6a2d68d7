"""Authlib's synchronous server, fitted to our clients and with its lax defaults tightened. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import AuthorizationServer, ClientMixin, InvalidClientError, OAuth2Request
from authlib.oauth2.rfc6749.grants import ClientCredentialsGrant
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from authlib.oauth2.rfc7523 import JWTBearerClientAssertion

from a2a_gateway.config.trust import SCOPES, STORE_AGENT
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.clients import PRIVATE_KEY_JWT, SECRET_METHODS, Client
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import CLOCK_SKEW_SECONDS, AccessTokens, agent_audience
from a2a_gateway.jose.jws import SignatureError, unverified_claims, verify_jwt
from a2a_gateway.oauth.metadata import TOKEN_PATH

_ASSERTION_TYPES = (None, "jwt", "client-authentication+jwt")


@dataclass(frozen=True)
class Answer:
    status: int
    body: dict[str, Any]
    headers: dict[str, str]


class _Registered(ClientMixin):
    def __init__(self, client: Client) -> None:
        self.client = client

    def get_client_id(self) -> str:
        return self.client.name

    def check_client_secret(self, client_secret: str) -> bool:
        return self.client.has_secret(client_secret)

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return method in self.client.auth_methods

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope: str | None) -> str | None:
        """All that was asked for or a refusal, never a silently narrower token."""
        held = set(self.client.entry.scopes)
        asked = set((scope or "").split()) or held
        return " ".join(sorted(asked)) if asked <= held else None


class _Request(OAuth2Request[_Registered, None]):
    def __init__(self, uri: str, form: Mapping[str, str], authorization: str | None) -> None:
        super().__init__("POST", uri, headers={"Authorization": authorization or ""})
        self.payload = BasicOAuth2Payload(form)

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


class _Grant(ClientCredentialsGrant[_Registered, None]):
    TOKEN_ENDPOINT_AUTH_METHODS = [*SECRET_METHODS, PRIVATE_KEY_JWT]


class _Assertion(JWTBearerClientAssertion[_Registered]):
    CLIENT_AUTH_METHOD = PRIVATE_KEY_JWT

    def __init__(self, attempt: "TokenAttempt") -> None:
        super().__init__(leeway=CLOCK_SKEW_SECONDS)
        self._attempt = attempt

    def extract_assertion(self, assertion: str) -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            return {}, unverified_claims(assertion)
        except SignatureError:
            raise InvalidClientError(description="The client assertion is not a JWT.") from None

    def get_audiences(self) -> list[str]:
        return [self._attempt.issuer, self._attempt.issuer + TOKEN_PATH]

    def validate_jti(self, claims: dict[str, Any], jti: str) -> bool:
        """Only its shape. Whether it is new takes I/O, so the endpoint asks before it releases the token."""
        return isinstance(jti, str) and bool(jti)

    def process_assertion_claims(self, assertion: str, resolve_key: Any) -> dict[str, Any]:
        attempt = self._attempt
        client = attempt.revision.clients[unverified_claims(assertion)["sub"]]
        try:
            header, claims = verify_jwt(assertion, client.keys)
        except SignatureError:
            raise InvalidClientError(description="The assertion is not signed by a registered key.") from None
        attempt.assertion_is_signed = True
        typ = header.get("typ")
        if (typ.lower() if isinstance(typ, str) else typ) not in _ASSERTION_TYPES:
            raise InvalidClientError(description="This kind of JWT is not a client assertion.")
        if not all(type(claims.get(name, 0)) in (int, float) for name in ("exp", "nbf", "iat")):
            raise InvalidClientError(description="The assertion's exp, nbf and iat must be numbers.")
        self._check_audience(claims.get("aud"), client)
        self.verify_claims(claims)
        if claims["exp"] > attempt.now + attempt.assertion_seconds + CLOCK_SKEW_SECONDS:
            limit = f"the limit assertion_seconds ({attempt.assertion_seconds})"
            raise InvalidClientError(description=f"The assertion expires later than {limit} allows.")
        attempt.assertion_claims = claims
        return claims

    def _check_audience(self, audience: Any, client: Client) -> None:
        """One audience, the issuer: another server can pass off our token endpoint as its own, but not our name."""
        issuer, endpoint = self.get_audiences()
        if audience in (issuer, [issuer]):
            return
        if audience not in (endpoint, [endpoint]):
            raise InvalidClientError(description=f"The assertion's one audience must be the issuer, {issuer}")
        if not client.entry.accept_token_endpoint_audience:
            raise InvalidClientError(
                description=f"The assertion's audience must be the issuer, {issuer}, "
                "unless the client's entry sets accept_token_endpoint_audience = true."
            )


class TokenAttempt(AuthorizationServer[_Registered, None, Answer]):
    """One request to the token endpoint, against one revision at one moment."""

    def __init__(self, revision: Revision, tokens: AccessTokens, assertion_seconds: int, now: float) -> None:
        super().__init__(scopes_supported=SCOPES)
        self.revision, self.assertion_seconds, self.now = revision, assertion_seconds, now
        self.issuer = self.audience = tokens.issuer
        self.principal: Principal | None = None
        """Set once the client has proved who it is, even if it then gets no token."""
        self.claimed_client: str | None = None
        self.assertion_is_signed = False
        self.assertion_claims: dict[str, Any] | None = None
        self._tokens = tokens
        self.register_grant(_Grant)
        self.register_client_auth_method(PRIVATE_KEY_JWT, _Assertion(self))
        self.register_token_generator("default", self._issue)

    def answer(self, form: Mapping[str, str], authorization: str | None) -> Answer:
        return self.create_token_response(_Request(self.issuer + TOKEN_PATH, form, authorization))

    def query_client(self, client_id: str) -> _Registered | None:
        if client_id not in self.revision.clients:
            return None
        self.claimed_client = client_id
        return _Registered(self.revision.clients[client_id])

    def authenticate_client(self, request: Any, methods: Any, endpoint: str = "token") -> _Registered:
        registered = super().authenticate_client(request, methods, endpoint)
        if request.form.get("client_id", registered.client.name) != registered.client.name:
            raise InvalidClientError(description="client_id does not name the client that authenticated.")
        self.principal = registered.client.as_principal([], request.auth_method)
        return registered

    def create_oauth2_request(self, request: _Request) -> _Request:
        return request

    def handle_response(self, status: int | None, body: Any, headers: list[tuple[str, str]]) -> Answer:
        return Answer(status or 200, body, dict(headers))

    def save_token(self, token: dict[str, Any], request: Any) -> None:
        """Tokens are self-contained; the endpoint records that one was issued."""

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Nothing listens."""

    def _issue(self, *, client: _Registered, scope: str, request: Any, **_: Any) -> dict[str, Any]:
        self.audience = self._audience_for(request.form.get("resource"))
        self.principal = client.client.as_principal(scope.split(), request.auth_method)
        return {
            "access_token": self._tokens.issue(self.principal, self.audience, self.now),
            "token_type": "Bearer",
            "expires_in": self._tokens.life_seconds,
            "scope": scope,
        }

    def _audience_for(self, resource: str | None) -> str:
        """RFC 8707."""
        audience = (resource or self.issuer).removesuffix("/")
        name = audience.removeprefix(agent_audience(self.issuer, ""))
        if audience == self.issuer or (name != audience and (name == STORE_AGENT or name in self.revision.agents)):
            return audience
        raise OAuth2Error(error="invalid_target", description="The resource is not this gateway or one of its agents.")
