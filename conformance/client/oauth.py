"""The OAuth client discovers the target's authorization server as any client would, and requests tokens from it."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote_plus, urlsplit

from conformance.client.agent import AgentClient
from conformance.client.credentials import read_secret
from conformance.client.dependencies import Blocked, Dependencies, rate_limited
from conformance.client.endpoint import ProtectedEndpoint
from conformance.client.http import Headers, build_request, origin_of
from conformance.client.response import Response
from conformance.errors import CheckFailed, FeatureAbsent, NotRun, SetupError
from conformance.files import read_pem
from conformance.markers import unique
from conformance.protocol.jose import SigningKey, now
from conformance.protocol.json_values import Json, list_at, members_named, object_at, text_at
from conformance.redaction import KnownSecrets
from conformance.target import ClientSettings, Role, Target

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
SERVER_METADATA = "/.well-known/oauth-authorization-server"
ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
CLIENT_CREDENTIALS = {"grant_type": "client_credentials"}
OPENID_METADATA = "/.well-known/openid-configuration"

_LOGIN_FIXES = {
    "invalid_scope": "Set the client's `scope` to one that it is registered for.",
    "invalid_target": "Correct `parameters` under [oauth].",
    "unauthorized_client": "Let the client use the client credentials grant, or give its token as `token_env`.",
    "unsupported_grant_type": "The issuer has no client credentials grant, so give a token as `token_env`.",
}


def well_known(identifier: str, name: str) -> str:
    """Return the well-known URL of an issuer or resource, with `name` between the origin and the path."""
    return origin + name + urlsplit(identifier).path.rstrip("/") if (origin := origin_of(identifier)) else ""


def basic(client_id: str, secret: str) -> dict[str, str]:
    pair = f"{quote_plus(client_id)}:{quote_plus(secret)}"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def metadata_url_in(response: Response) -> str:
    """Return the `resource_metadata` URL in a response's WWW-Authenticate, or an empty string."""
    found = re.search(r'resource_metadata="(https?://[^"]+)"', response.headers.get("www-authenticate", ""))
    return found[1] if found else ""


def _is_key_or_certificate(scheme: Json) -> bool:
    return scheme.get("type") in ("apiKey", "mutualTLS") or bool(
        {"apiKeySecurityScheme", "mtlsSecurityScheme"} & {*scheme}
    )


class OAuthClient:
    """The OAuth client calls the target's authorization server as any of the test clients."""

    def __init__(
        self, target: Target, endpoint: ProtectedEndpoint, secrets: KnownSecrets, dependencies: Dependencies
    ) -> None:
        self._dependencies = dependencies
        self._target, self._endpoint, self._http, self._secrets = target, endpoint, endpoint.http, secrets
        self._agent = endpoint if isinstance(endpoint, AgentClient) else None

    def challenge(self, headers: Headers | None = None) -> Response:
        """Call the target without a token, to get its 401."""
        return self._endpoint.challenge(headers)

    @property
    def _unread_card_refusal(self) -> Response | None:
        """The refusal of a card that waits for a token. Until then, it is the only challenge that can be had."""
        return None if self._agent is None or "card" in vars(self._agent) else self._agent.card_refusal

    @property
    def _card(self) -> Json:
        return {} if self._agent is None or self._unread_card_refusal else self._agent.card

    def require_in_use(self) -> None:
        """Raise FeatureAbsent if the target takes API keys or certificates, and shows no sign of OAuth."""
        clients, schemes = self._target.clients.values(), object_at(self._card, "securitySchemes").values()
        if clients:
            has_others = all(each.has_api_key or each.certificate for each in clients)
        else:
            has_others = bool(schemes) and all(_is_key_or_certificate(object_at(each)) for each in schemes)
        if has_others and not (self._target.oauth.issuer or text_at(self.resource_metadata.json, "resource")):
            raise FeatureAbsent("the target takes API keys or client certificates, and names no OAuth issuer")

    @cached_property
    def resource_metadata(self) -> Response:
        """The first response that has the protected resource metadata, or else the last response."""
        challenge = self._unread_card_refusal or self.challenge()
        named, url = metadata_url_in(challenge), self._endpoint.url
        places = [named] if named else [well_known(url, RESOURCE_METADATA), origin_of(url) + RESOURCE_METADATA]
        for place in places:
            if (response := self._http.get(place)).ok and response.json:
                break
        return response

    @cached_property
    def discovery(self) -> Response:
        """The response that has the authorization server's metadata."""
        tried = None
        for place in self._metadata_places():
            if (tried := self._http.get(place)).ok and text_at(tried.json, "token_endpoint"):
                self._allow_endpoints(tried.json)
                return tried
        if tried:
            raise CheckFailed(f"the authorization server has no metadata at {tried.request.url}: {tried.summary}")
        raise FeatureAbsent("the target names no OAuth authorization server; if it has one, set issuer under [oauth]")

    def _allow_endpoints(self, metadata: Json) -> None:
        """Allow the origins of an issuer's endpoints, if the target file names the issuer and this is its metadata."""
        if (issuer := self._target.oauth.issuer) and metadata.get("issuer") == issuer:
            scheme = urlsplit(issuer).scheme
            urls = [text_at(metadata, name) for name in metadata if name.endswith("_endpoint") or name == "jwks_uri"]
            self._http.origins |= {origin_of(url) for url in urls if url.startswith(("https://", f"{scheme}://"))}

    def _metadata_places(self) -> Iterator[str]:
        issuer = self._target.oauth.issuer or text_at(self.resource_metadata.json, "authorization_servers", 0)
        if origin_of(issuer).startswith("http"):
            yield from (well_known(issuer, SERVER_METADATA), issuer.rstrip("/") + OPENID_METADATA)
            return
        own = origin_of(self._endpoint.url) + SERVER_METADATA  # MCP 2025-03-26 has the metadata here, if anywhere.
        if self._agent is None and text_at(self._http.get(own).json, "token_endpoint"):
            yield own
        for member in ("oauth2MetadataUrl", "openIdConnectUrl"):
            yield from (url for url in members_named(self._card, member) if isinstance(url, str))

    @property
    def metadata(self) -> Json:
        try:
            return self.discovery.json
        except CheckFailed as failure:
            fix = "Serve the issuer's metadata (RFC 8414), or name the right issuer under [oauth]."
            raise Blocked("issuer", str(failure), fix, None) from None

    @cached_property
    def _token_endpoint(self) -> str:
        """The target file's token endpoint, or else the metadata's, or else that of the card's client credentials."""
        if given := self._target.oauth.token_endpoint:
            return given
        try:
            return text_at(self.discovery.json, "token_endpoint")
        except (FeatureAbsent, CheckFailed):
            for flow in members_named(self._card, "clientCredentials"):
                if url := text_at(flow, "tokenUrl"):
                    return url
            raise

    def endpoint(self, name: str) -> str:
        if name == "token":
            return self._token_endpoint
        if url := text_at(self.metadata, f"{name}_endpoint"):
            return url
        raise FeatureAbsent(f"the authorization server has no {name} endpoint")

    def require_grant(self, grant: str) -> None:
        if grant not in (list_at(self.metadata, "grant_types_supported") or ["authorization_code"]):
            raise FeatureAbsent(f"the authorization server does not offer the grant {grant}")

    def read_keys(self) -> Response:
        if url := text_at(self.metadata, "jwks_uri"):
            return self._http.get(url)
        raise FeatureAbsent("the authorization server publishes no keys")

    def client(self, role: Role) -> ClientSettings:
        """Return the settings of a test client that has an id."""
        client = self._target.clients.get(role)
        return client if client and client.id else self._login(role)

    def _login(self, role: Role) -> ClientSettings:
        """Return the settings of a test client that can authenticate at the token endpoint."""
        client = self._target.clients.get(role)
        if client is None or not client.logs_in:
            self.require_in_use()
            raise NotRun(f"give [clients.{role}], with a secret or a key")
        return client

    def secret_of(self, role: Role) -> str:
        """Return a test client's secret, or its token if it has `token_env`."""
        client = self._target.clients[role]
        return read_secret(f"clients.{role}", client.secret_env or client.token_env, client.secret_file, self._secrets)

    def key_of(self, role: Role) -> SigningKey:
        if (file := self._login(role).key_file) is None:
            raise NotRun(f"give [clients.{role}] a key_file")
        try:
            return SigningKey.from_pem(read_pem(file, "PRIVATE KEY").encode())
        except (ValueError, TypeError, StopIteration):
            raise SetupError(f"{file} is not an unencrypted RSA, P-256 or Ed25519 key in PEM") from None

    def read_credentials(self) -> None:
        """Read all credentials now, so that a missing one is reported once and all are redacted from the start."""
        for role, client in self._target.clients.items():
            if role not in self._http.credentials.of:
                self.key_of(role) if client.key_file else self.secret_of(role)

    def assertion(self, role: Role, key: SigningKey | None = None, **changes: Any) -> Json:
        """Return the form fields that authenticate a client with `private_key_jwt`."""
        client, key, audience = self._login(role), key or self.key_of(role), self.endpoint("token")
        with suppress(FeatureAbsent):  # RFC 7523 lets the token endpoint stand for a server without metadata.
            audience = text_at(self.metadata, "issuer")
        claims = {"iss": client.id, "sub": client.id, "aud": audience, "jti": unique("assertion")}
        signed = key.sign(claims | {"iat": now(), "exp": now() + 60} | changes, {"kid": client.kid})
        return {"client_assertion_type": ASSERTION_TYPE, "client_assertion": self._secrets.keep(signed)}

    def post(self, form: Json, headers: Headers | None = None, endpoint: str = "token") -> Response:
        response = self._http.send(build_request("POST", self.endpoint(endpoint), headers, form=form))
        for name in ("access_token", "refresh_token", "id_token"):
            self._secrets.keep(text_at(response.json, name))
        return response

    def post_as(self, role: Role, form: Json, headers: Headers | None = None, endpoint: str = "token") -> Response:
        """Post a form with a test client's authentication."""
        client = self._login(role)
        self._dependencies.require(f"login:{role}")
        if client.key_file:
            return self.post(self.assertion(role) | form, headers, endpoint)
        if client.method == "client_secret_post":
            return self.post({"client_id": client.id, "client_secret": self.secret_of(role)} | form, headers, endpoint)
        login = basic(client.id, self.secret_of(role))
        self._secrets.keep(login["Authorization"].removeprefix("Basic "))
        return self.post(form, {**login, **(headers or {})}, endpoint)

    def token_form(self, role: Role) -> Json:
        return CLIENT_CREDENTIALS | self._target.oauth.parameters | {"scope": self._login(role).scope}

    def request_token(self, role: Role, headers: Headers | None = None, **form: Any) -> Response:
        """Request a token with the client credentials grant. `form` adds or replaces fields."""
        return self.post_as(role, self.token_form(role) | form, headers)

    def new_token(self, role: Role, **form: Any) -> str:
        response = self.request_token(role, **form)
        if not (token := text_at(response.json, "access_token")):
            raise CheckFailed(f"the client `{role}` gets no token: {response.summary}")
        return token

    def log_in(self, role: Role) -> str:
        """Return a client's ordinary token. A failure is a cause, and the login is not tried again."""
        name = f"login:{role}"
        try:
            response = self.request_token(role)
        except Blocked:
            raise
        except (CheckFailed, FeatureAbsent, NotRun) as error:
            fix = "Set `issuer` or `token_endpoint` under [oauth]. If the target takes API keys, give `api_key_env`."
            raise self._dependencies.block(
                name, Blocked("login", f"no client can log in: {error}", fix, None)
            ) from None
        if token := text_at(response.json, "access_token"):
            return token
        if response.is_rate_limited:
            raise rate_limited(response)
        if 400 <= response.status < 404:
            fix = _LOGIN_FIXES.get(str(response.error), "Check its id, its secret or key, and its `method`.")
            cause = Blocked(name, f"the client `{role}` gets no token: {response.summary}", fix, response)
        else:
            fix = "Check that the token endpoint is running, that `ca_file` covers it, and the URLs under [oauth]."
            cause = Blocked("login", f"{response.request.url} gives no token: {response.summary}", fix, response)
        raise self._dependencies.block(name, cause)

    def revoke(self, role: Role, token: str) -> Response:
        return self.post_as(role, {"token": token}, endpoint="revocation")

    def exchange(self, role: Role, token: str, resource: str, **form: Any) -> Response:
        self.require_grant(EXCHANGE)
        subject = {"subject_token": token, "subject_token_type": "urn:ietf:params:oauth:token-type:access_token"}
        return self.post_as(role, {"grant_type": EXCHANGE, "resource": resource} | subject | form)
