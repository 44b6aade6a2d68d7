"""The gateway as an OAuth client of a tool server's authorization server: registration, tokens and revocation."""

from typing import Annotated, Any, Literal

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.config.urls import host_of, is_loopback
from a2a_gateway.upstream.accounts.discovery import AuthorizationServerMetadata
from a2a_gateway.upstream.accounts.http import AccountHttp, AccountReply
from a2a_gateway.upstream.credentials import CredentialError, read_secret, with_client_secret

ACCOUNTS_PATH = "/oauth/accounts"
CONNECT_PATH = ACCOUNTS_PATH + "/connect"
ACCOUNT_CALLBACK_PATH = ACCOUNTS_PATH + "/{server}/callback"
"""Each server has a redirect URI of its own, against the mix-up attack (RFC 9700 §4.4.2)."""
CLIENT_DOCUMENT_PATH = ACCOUNTS_PATH + "/{server}/client.json"

_Token = Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
_AuthMethod = Literal["none", "client_secret_basic", "client_secret_post"]
_TEMPORARY_ERRORS = ("server_error", "temporarily_unavailable", "slow_down")
_CLIENT_ERRORS = ("invalid_client", "unauthorized_client")
# Any other code is the server's own text, which could quote a token.
_SHOWN_ERRORS = (
    *_CLIENT_ERRORS,
    *("invalid_request", "invalid_grant", "invalid_scope", "invalid_target", "unsupported_grant_type"),
    *("invalid_redirect_uri", "invalid_client_metadata"),
)


class GrantRefused(CredentialError):
    """The authorization server has refused a code or a refresh token for good."""

    def __init__(self, message: str, *, is_about_client: bool = False) -> None:
        super().__init__(message)
        self.is_about_client = is_about_client


class UpstreamClient(msgspec.Struct, frozen=True):
    """An upstream client is the gateway's identity at an authorization server. It is stored, so its fields stay."""

    client_id: Annotated[str, msgspec.Meta(min_length=1)]
    token_endpoint_auth_method: _AuthMethod | None = None
    client_secret: str | None = None
    client_secret_expires_at: float | None = None


class UpstreamGrant(msgspec.Struct, frozen=True):
    """An upstream grant says where, as whom and for what tokens are requested. It is stored, so its fields stay."""

    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None
    resource: str
    scopes: tuple[str, ...]
    client: UpstreamClient
    is_configured: bool
    """Whether the client is the one in trust.toml, whose secret is read at each use."""


class UpstreamTokens(msgspec.Struct, frozen=True):
    """Upstream tokens are a token endpoint's answer. They are stored, so the fields stay."""

    access_token: _Token
    token_type: Annotated[str, msgspec.Meta(pattern=r"(?i)^bearer\Z")] = "Bearer"  # noqa: S105
    expires_in: float | None = None
    refresh_token: str | None = None


class _ErrorResponse(msgspec.Struct):
    error: str


def account_callback_url(public_url: str, server: str) -> str:
    return public_url + ACCOUNT_CALLBACK_PATH.format(server=server)


def client_metadata(public_url: str, server: str) -> dict[str, Any]:
    """Return what the gateway says of itself when it registers."""
    return {
        "client_name": f"a2a-gateway at {host_of(public_url)}",
        "redirect_uris": [account_callback_url(public_url, server)],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": "native" if is_loopback(host_of(public_url)) else "web",
    }


def client_document(public_url: str, server: str) -> dict[str, Any]:
    """Return the gateway's client ID metadata document."""
    return {"client_id": public_url + CLIENT_DOCUMENT_PATH.format(server=server)} | client_metadata(public_url, server)


def known_client(
    http: AccountHttp, metadata: AuthorizationServerMetadata, public_url: str, server: str
) -> UpstreamClient | None:
    """Return the configured client, or else that of the document. None means that the gateway must register."""
    settings = http.settings
    if settings.client_id:
        return UpstreamClient(settings.client_id, _secret_method(metadata) if settings.secret else "none")
    if settings.client_document and metadata.client_id_metadata_document_supported and public_url.startswith("https:"):
        return UpstreamClient(client_document(public_url, server)["client_id"], "none")
    if not metadata.registration_endpoint:
        raise CredentialError(
            "its authorization server lets no client register; register the redirect URI "
            f"{account_callback_url(public_url, server)} there, and give the client's id (--client-id)"
        )
    return None


async def register_client(
    http: AccountHttp, metadata: AuthorizationServerMetadata, described: dict[str, Any], scopes: tuple[str, ...]
) -> UpstreamClient:
    """Register by RFC 7591, with a secret if the server gives one. Raises CredentialError."""
    is_public_only = set(metadata.token_endpoint_auth_methods_supported or ["client_secret_basic"]).isdisjoint(
        ("client_secret_basic", "client_secret_post")
    )
    method: _AuthMethod = "none" if is_public_only else _secret_method(metadata)
    asked = described | {"token_endpoint_auth_method": method} | ({"scope": " ".join(scopes)} if scopes else {})
    reply = await http.send("POST", metadata.registration_endpoint or "", json=asked)
    if reply.status not in (200, 201) or (client := reply.read(UpstreamClient)) is None:
        raise CredentialError(f"the gateway could not register: {_fault_in(reply)}")
    method = (client.token_endpoint_auth_method or method) if client.client_secret else "none"
    return msgspec.structs.replace(client, token_endpoint_auth_method=method)


def has_expired(client: UpstreamClient) -> bool:
    return 0 < (client.client_secret_expires_at or 0) <= clock.system()


async def request_tokens(http: AccountHttp, grant: UpstreamGrant, form: dict[str, str]) -> UpstreamTokens:
    """Redeem a code or a refresh token. Raises GrantRefused, or CredentialError if a later attempt may work."""
    reply = await _post(http, grant, grant.token_endpoint, form | {"resource": grant.resource})
    if reply.status == 200 and (tokens := reply.read(UpstreamTokens)):
        return tokens
    message, refusal = f"its token endpoint gave no token: {_fault_in(reply)}", reply.read(_ErrorResponse)
    # Some servers send a refusal with status 200.
    if reply.status not in (200, 400, 401, 403) or refusal is None or refusal.error in _TEMPORARY_ERRORS:
        raise CredentialError(message)
    if refusal.error in _CLIENT_ERRORS and grant.is_configured:  # The admin can mend that, and a person cannot.
        raise CredentialError(message)
    raise GrantRefused(message, is_about_client=refusal.error in _CLIENT_ERRORS)


async def revoke_tokens(http: AccountHttp, grant: UpstreamGrant, tokens: UpstreamTokens) -> bool:
    """Revoke both tokens by RFC 7009, and return whether the server has confirmed that."""
    if not grant.revocation_endpoint:
        return False
    held = {"refresh_token": tokens.refresh_token, "access_token": tokens.access_token}
    forms = [{"token": token, "token_type_hint": hint} for hint, token in held.items() if token]
    try:
        replies = [await _post(http, grant, grant.revocation_endpoint, form) for form in forms]
    except CredentialError:
        return False
    return replies[0].status in (200, 204)  # Many servers revoke only refresh tokens.


async def _post(http: AccountHttp, grant: UpstreamGrant, url: str, form: dict[str, str]) -> AccountReply:
    client, settings, headers = grant.client, http.settings, dict[str, str]()
    form, secret = form | {"client_id": client.client_id}, client.client_secret
    if (
        grant.is_configured
        and settings.secret
        and (settings.issuer, settings.client_id) == (grant.issuer, client.client_id)
    ):
        secret = read_secret(settings.secret, http.home)
    if secret and client.token_endpoint_auth_method != "none":  # noqa: S105
        form, headers = with_client_secret(form, client.client_id, secret, client.token_endpoint_auth_method or "")
    return await http.send("POST", url, headers, form=form)


def _secret_method(metadata: AuthorizationServerMetadata) -> _AuthMethod:
    """Prefer the form, because servers disagree on how the id and the secret are encoded in a Basic header."""
    takes_form = "client_secret_post" in (metadata.token_endpoint_auth_methods_supported or ())
    return "client_secret_post" if takes_form else "client_secret_basic"


def _fault_in(reply: AccountReply) -> str:
    refusal = reply.read(_ErrorResponse)
    code = f" and {refusal.error}" if refusal and refusal.error in _SHOWN_ERRORS else ""
    return f"it answered HTTP {reply.status}{code}"
