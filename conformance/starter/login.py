"""The probe's login finds out how a target wants a credential, and whether it takes the user's."""

from collections.abc import Callable
from dataclasses import dataclass

import httpx
from pydantic import ValidationError

from conformance.client.http import Headers, HttpClient, build_request, origin_of
from conformance.client.oauth import (
    CLIENT_CREDENTIALS,
    OPENID_METADATA,
    RESOURCE_METADATA,
    SERVER_METADATA,
    basic,
    metadata_url_in,
    well_known,
)
from conformance.client.response import Response
from conformance.protocol.json_values import Json, list_at, members_named, object_at, text_at
from conformance.redaction import KnownSecrets
from conformance.target import ClientSettings

BEARER = "Authorization: Bearer"
_USUAL_HEADERS = (BEARER, "X-API-Key")
_MOST_SCHEMES = 4
# Each scheme's member in A2A 1.0 maps to its `type` in 0.3.
_KINDS = {
    "apiKeySecurityScheme": "apiKey",
    "httpAuthSecurityScheme": "http",
    "oauth2SecurityScheme": "oauth2",
    "openIdConnectSecurityScheme": "openIdConnect",
    "mtlsSecurityScheme": "mutualTLS",
}


def is_refusal(response: Response) -> bool:
    return response.status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN)


@dataclass(frozen=True)
class CardScheme:
    """A card scheme is one of a card's security schemes, with the header for its credential if it has one."""

    kind: str
    header: str = ""


def _can_carry_a_key(header: str) -> bool:
    try:
        return bool(ClientSettings(api_key_env="KEY", header=header))
    except ValidationError:
        return False


def schemes_in(card: Json) -> list[CardScheme]:
    found = []
    for scheme in list(object_at(card, "securitySchemes").values())[:_MOST_SCHEMES]:
        member = next((name for name in _KINDS if name in object_at(scheme)), "")
        kind, body = (_KINDS[member], scheme[member]) if member else (text_at(scheme, "type"), scheme)
        header = ""
        if kind == "apiKey" and "header" in (text_at(body, "location"), text_at(body, "in")):
            header = text_at(body, "name")
        elif kind == "http":
            header = f"Authorization: {text_at(body, 'scheme').capitalize()}"
        if kind in _KINDS.values():
            found.append(CardScheme(kind, header if _can_carry_a_key(header) else ""))
    return list(dict.fromkeys(found))


class ProbeLogin:
    """A probe login sends each request without a credential first, and with the user's key if that is refused.

    With a `client_id`, the key is an OAuth client's secret, and goes only to the token endpoint.
    """

    def __init__(self, http: HttpClient, url: str, secrets: KnownSecrets, key: str, client_id: str) -> None:
        self._http, self._url, self._secrets, self._key, self._client_id = http, url, secrets, key, client_id
        self.headers: list[str] = list(_USUAL_HEADERS)
        """The headers in which to try the key, with the likeliest first."""
        self.is_accepted = False
        self.refusal = ""
        """The target's first answer to the key, if that was a refusal."""
        self.issuer, self.method = "", "client_secret_basic"
        self.resource: Json = {}
        self.metadata: Json = {}
        self._token: str | None = None

    def send(self, build: Callable[[Headers], httpx.Request]) -> Response:
        response = self._http.send(build({}), first_event=True)
        if not is_refusal(response) or origin_of(str(response.request.url)) != origin_of(self._url):
            return response
        self.discover(response)
        for header in self.headers[: 1 if self.is_accepted else None] if (credential := self._credential()) else ():
            name, _, scheme = header.partition(": ")
            response = self._http.send(build({name: f"{scheme} {credential}".strip()}), first_event=True)
            if response.status and not is_refusal(response):
                self.headers, self.is_accepted = [header], True
                break
            self.refusal = self.refusal or response.summary
        return response

    def read(self, url: str) -> Json:
        """Return a public document, or nothing if its origin is not one that the user has named."""
        if origin_of(url) not in self._http.origins:
            return {}
        return response.json if (response := self._http.get(url)).ok else {}

    def discover(self, refusal: Response | None, card: Json | None = None) -> None:
        """Look for the issuer, by way of the resource metadata or else the card."""
        if self.issuer:
            return
        named = metadata_url_in(refusal) if refusal else ""
        usual = (well_known(self._url, RESOURCE_METADATA), origin_of(self._url) + RESOURCE_METADATA)
        places = [named] if named else dict.fromkeys(usual) if refusal and not self.refusal else []
        self.resource = next(filter(None, map(self.read, places)), {})
        self.issuer = text_at(self.resource, "authorization_servers", 0)
        for member, suffix in (("oauth2MetadataUrl", SERVER_METADATA), ("openIdConnectUrl", OPENID_METADATA)):
            self.issuer = self.issuer or text_at([*members_named(card, member)], 0).replace(suffix, "")
        if origin_of(self.issuer).startswith("http"):
            places = [well_known(self.issuer, SERVER_METADATA), self.issuer.rstrip("/") + OPENID_METADATA]
            self.metadata = next((each for each in map(self.read, places) if text_at(each, "token_endpoint")), {})

    def _credential(self) -> str:
        if not (self._key and self._client_id):
            return self._key
        endpoint = text_at(self.metadata, "token_endpoint")
        if self._token is None and origin_of(endpoint) in self._http.origins:
            methods = list_at(self.metadata, "token_endpoint_auth_methods_supported")
            form, login = CLIENT_CREDENTIALS, basic(self._client_id, self._key)
            self._secrets.keep(login["Authorization"].removeprefix("Basic "))
            if "client_secret_post" in methods and self.method not in methods:
                self.method, login = "client_secret_post", {}
                form = form | {"client_id": self._client_id, "client_secret": self._key}
            response = self._http.send(build_request("POST", endpoint, login, form=form))
            self._token, self.headers = self._secrets.keep(text_at(response.json, "access_token")), [BEARER]
            self.refusal = "" if self._token else response.summary
        return self._token or ""
