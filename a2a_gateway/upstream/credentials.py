"""This module authenticates the gateway to upstreams. Credentials come from trust.toml, and never from a card."""

import asyncio
import ssl
from base64 import b64encode
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import quote_plus, urlencode

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import printable
from a2a_gateway.config.fields import SecretSource
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.secrets import MAX_SECRET_BYTES, secret_in
from a2a_gateway.config.tls_files import TlsFileError, client_context, load_chain
from a2a_gateway.config.trust import OAuthCredential, UpstreamEntry
from a2a_gateway.config.trust_callers import OidcSignInSettings
from a2a_gateway.errors import GatewayError
from a2a_gateway.net.http import FORM_TYPE, HttpClient
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, describe_error
from a2a_gateway.upstream.fetch import DocumentFetcher

T = TypeVar("T")
_OAuthClient = OAuthCredential | OidcSignInSettings

_ASSUMED_TOKEN_SECONDS = 300
_RETRY_SECONDS = 1  # The least time between requests to a token endpoint that is failing.


class CredentialError(GatewayError):
    """A credential error says why the gateway cannot authenticate. It is for admins, and contains no secret."""


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    token_type: Annotated[str, msgspec.Meta(pattern=r"(?i)^bearer\Z")] = "Bearer"  # noqa: S105
    expires_in: float | None = None


class UpstreamCredentials:
    """Upstream credentials are the headers and TLS context that the gateway uses for one agent or tool server.

    Files are read again when they change, so a secret or a certificate can rotate without a restart.
    """

    def __init__(self, entry: UpstreamEntry, home: Path, session: HttpClient, limits: Limits) -> None:
        self._entry, self._home, self._session, self._limits = entry, home, session, limits
        self._contexts: dict[tuple[bool, str], tuple[object, ssl.SSLContext]] = {}
        self._fetching = asyncio.Lock()
        self._token: str | CredentialError = ""
        self._token_until = 0.0
        self.has_own = bool(entry.header or entry.oauth)
        """Whether the entry has credentials, and the upstream therefore takes no minted token."""

    async def headers(self) -> dict[str, str]:
        """Return the headers that authenticate the gateway, or none if the upstream takes a minted token."""
        if headers := self._entry.header:
            return {header.name: header.prefix + read_secret(header, self._home) for header in headers}
        if oauth := self._entry.oauth:
            return {"Authorization": f"Bearer {await self._access_token(oauth)}"}
        return {}

    def forget(self, refused: dict[str, str]) -> bool:
        """Drop a token that the upstream rejected. Return whether a new one is worth trying."""
        if refused.get("Authorization") == f"Bearer {self._token}":
            self._token_until = 0
        return self._entry.oauth is not None

    def tls(self, *, with_system_roots: bool = False) -> ssl.SSLContext | None:
        """Return the TLS context for the upstream, or None for the default one.

        `with_system_roots` is for a key set or a token endpoint, which may be on a public service.
        """
        return self._context(with_system_roots, "http/1.1") if self._entry.ca_file or self._entry.cert_file else None

    def tls_for_grpc(self, url: str) -> ssl.SSLContext | None:
        """Return the TLS context for the upstream's gRPC server, or None if that has an http URL."""
        return self._context(False, "h2") if url.lower().startswith("https:") else None

    def _context(self, with_system_roots: bool, protocol: str) -> ssl.SSLContext:
        entry, purpose = self._entry, (with_system_roots, protocol)
        ca, chain, key = (name and self._home / name for name in (entry.ca_file, entry.cert_file, entry.key_file))
        try:
            stamp = [_version_of(path) for path in (ca, chain, key) if path]
            if self._contexts.get(purpose, (None,))[0] != stamp:
                context = client_context(ca or None)
                context.set_alpn_protocols([protocol])
                if with_system_roots:
                    context.load_default_certs()
                if chain:
                    load_chain(context, chain, key or None)
                self._contexts[purpose] = stamp, context
        except TlsFileError as error:
            raise CredentialError(str(error)) from None
        except (OSError, ValueError) as error:
            names = ", ".join(filter(None, (entry.ca_file, entry.cert_file, entry.key_file)))
            reason = getattr(error, "reason", None) or getattr(error, "strerror", error)
            raise CredentialError(f"its TLS files ({printable(names)}) cannot be used: {reason}") from None
        return self._contexts[purpose][1]

    async def _access_token(self, oauth: OAuthCredential) -> str:
        async with self._fetching:
            if clock.now() >= self._token_until:
                try:
                    token = await self._fetch_token(oauth)
                    self._token, seconds = token.access_token, 0.9 * (token.expires_in or _ASSUMED_TOKEN_SECONDS)
                except CredentialError as error:
                    self._token, seconds = error, _RETRY_SECONDS
                self._token_until = clock.now() + seconds
        if isinstance(self._token, CredentialError):
            raise CredentialError(str(self._token))
        return self._token

    async def _fetch_token(self, oauth: OAuthCredential) -> _TokenResponse:
        form = oauth.parameters | {"grant_type": "client_credentials"}
        fetcher = DocumentFetcher(self._session, self._limits, self.tls(with_system_roots=True))
        return await request_token(fetcher, oauth.token_url, form, oauth, self._home, _TokenResponse)


def _version_of(path: Path) -> tuple[int, ...]:
    """Return a value that changes with the file's content, and with its owner or mode, which loading checks."""
    status = path.stat()
    return status.st_mtime_ns, status.st_ino, status.st_mode, status.st_uid, status.st_gid


async def request_token(
    fetcher: DocumentFetcher, url: str, form: dict[str, str], client: _OAuthClient, home: Path, kind: type[T]
) -> T:
    """Request a token as a client of another authorization server, and decode the response as `kind`."""
    form, headers = with_client_secret(form, client.client_id, read_secret(client, home), client.method)
    headers["Accept"] = "application/json"
    try:
        async with asyncio.timeout(fetcher.limits.connect_seconds):
            with await fetcher.session.request(
                "POST", url, headers | FORM_TYPE, urlencode(form).encode(), fetcher.tls
            ) as reply:
                if reply.status == 200:
                    content = await reply.read(MAX_SECRET_BYTES, uses_budget=False)
                    return msgspec.json.decode(content, type=kind, strict=False)
                fault = f"it answered HTTP {reply.status}"
    except (BodyTooLarge, msgspec.DecodeError, UnicodeError, RecursionError):
        fault = f"its answer is not {'a bearer token' if kind is _TokenResponse else 'an ID token'}"
    except (HttpFailure, TimeoutError) as error:
        fault = describe_error(error)
    raise CredentialError(f"no token from {url}: {fault}")


def with_client_secret(
    form: dict[str, str], client_id: str, secret: str, method: str
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the form and the headers of a request that a client authenticates (RFC 6749 §2.3.1)."""
    if method == "client_secret_post":
        return form | {"client_id": client_id, "client_secret": secret}, {}
    pair = f"{quote_plus(client_id)}:{quote_plus(secret)}"
    return form, {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}


def read_secret(source: SecretSource, home: Path) -> str:
    """Read a secret from its environment variable or file. Raises CredentialError."""
    try:
        return secret_in(source, home)
    except ValueError as error:
        raise CredentialError(str(error)) from None
