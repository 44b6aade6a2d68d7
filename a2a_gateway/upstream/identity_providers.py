"""This module fetches external identity providers' endpoints and keys, only from where trust.toml says."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from a2a_gateway._lib.cache import LruCache, cache_key
from a2a_gateway._lib.text import quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.tls_files import TlsFileError, client_context
from a2a_gateway.config.trust_callers import OidcSignInSettings
from a2a_gateway.config.urls import checked_url, is_cleartext
from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.identity.federation import FederatedIssuer, trust_domain_of
from a2a_gateway.identity.tokens import EXTERNAL_CACHE_SIZE, VerifiedToken
from a2a_gateway.jose.jws import SignatureError, unverified_jwt_header
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.credentials import CredentialError, read_secret, request_token
from a2a_gateway.upstream.fetch import DocumentFetcher, FetchError
from a2a_gateway.upstream.key_sets import FetchedKeySet, unexpired
from a2a_gateway.upstream.refresh import BackgroundRefresher, BackgroundTasks

log = logging.getLogger(__name__)


class OidcDiscovery(msgspec.Struct):
    """OIDC discovery is the part of a provider's openid-configuration document that the gateway uses."""

    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    authorization_response_iss_parameter_supported: bool = False


class _IdTokenResponse(msgspec.Struct):
    id_token: str
    scope: str | list[str] | None = None


class IdentityProvider:
    """An identity provider is one external issuer, with the keys and endpoints that were last fetched from it."""

    def __init__(
        self, issuer: FederatedIssuer, home: Path, session: HttpClient, limits: Limits, tasks: BackgroundTasks
    ) -> None:
        self.issuer, self._home, self._session, self._limits = issuer, home, session, limits
        self.refresher = BackgroundRefresher(self._refresh, tasks)
        self.problem: str | None = None
        self._discovery: OidcDiscovery | None = None
        self.key_set = FetchedKeySet()

    @property
    def keys(self) -> list[PublicKey]:
        return unexpired(self.issuer.keys) if self.issuer.keys else self.key_set.keys

    @property
    def skipped_keys(self) -> str:
        """The faults of keys that the provider publishes beside usable ones, or an empty string."""
        return "; ".join(self.key_set.served.warnings(only_faults=True))

    async def keys_for(self, token: str) -> list[PublicKey]:
        """Return the keys to verify a token with. Raises Refusal if there are none.

        An unknown key id may be the provider's next key or an attacker's invention, so it causes a rate-limited fetch.
        """
        try:
            kid = unverified_jwt_header(token).get("kid")
        except SignatureError:
            kid = None
        if not self.issuer.keys and not any(kid in (None, key.kid) or key.kid is None for key in self.keys):
            await self._refetch()
        if keys := self.keys:
            return keys
        raise self._unavailable()

    async def discovery(self) -> OidcDiscovery:
        if self._discovery is None:
            await self._refetch()
        if self._discovery is None:
            raise self._unavailable()
        return self._discovery

    async def redeem(
        self, sign_in: OidcSignInSettings, code: str, verifier: str, callback: str
    ) -> tuple[str, list[str]]:
        """Exchange an authorization code for an unverified ID token and the granted scopes.

        If the response names no scopes, those that were requested were granted (RFC 6749 §5.1).
        """
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier, "redirect_uri": callback}
        url = (await self.discovery()).token_endpoint
        answer = await request_token(self._fetcher(), url, form, sign_in, self._home, _IdTokenResponse)
        granted = sign_in.scope if answer.scope is None else answer.scope
        return answer.id_token, granted.split() if isinstance(granted, str) else granted

    async def _refetch(self) -> None:
        await self.refresher.refresh_on_demand(self._limits.issuer_retry_seconds)

    async def fetch(self) -> None:
        """Fetch the discovery document and the keys, and set `problem`."""
        entry, problem = self.issuer.entry, None
        if entry.sign_in or not (entry.keys or entry.keys_url):
            try:
                self._discovery = await self.discover()
            except GatewayError as error:
                problem = str(error)
        if not entry.keys and (url := entry.keys_url or (self._discovery and self._discovery.jwks_uri)):
            try:
                problem = await self.key_set.fetch(self._fetcher(), url) or problem
            except FetchError as error:
                problem = str(error)
        try:
            if entry.sign_in:
                read_secret(entry.sign_in, self._home)
        except CredentialError as error:
            problem = problem or str(error)
        self.problem = problem

    def problem_among(self, sign_in_providers: int) -> str | None:
        """Return the provider's problem, given how many providers offer sign-in and so may share a callback."""
        sign_in, found = self.issuer.entry.sign_in, self._discovery
        shares_callback = sign_in_providers > 1 and sign_in and not sign_in.own_callback
        if shares_callback and found and not found.authorization_response_iss_parameter_supported:
            return self.problem or "it shares a callback and may send no iss; set own_callback = true in its sign_in"
        return self.problem

    async def _refresh(self) -> None:
        earlier = self.problem
        await self.fetch()
        if self.problem not in (None, earlier):
            log.warning("issuer %s: %s", self.issuer.name, self.problem)

    async def discover(self) -> OidcDiscovery:
        entry = self.issuer.entry
        url = entry.url.rstrip("/") + "/.well-known/openid-configuration"
        document = await self._fetcher().get(url, None, "discovery document")
        try:
            found = msgspec.json.decode(document.body, type=OidcDiscovery)
            used = [found.jwks_uri, *([found.authorization_endpoint, found.token_endpoint] if entry.sign_in else [])]
            is_in_the_clear = any(is_cleartext(checked_url(each)) for each in used)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise GatewayError(f"{url} is not a discovery document with the endpoints that are needed") from None
        if found.issuer != entry.url:
            raise GatewayError(f"{url} names the issuer {quoted(found.issuer, 200)}, and the entry's url must be that")
        if is_in_the_clear and not entry.allow_http:
            raise GatewayError(f"{url} names an endpoint on plain HTTP, which needs allow_http")
        return found

    def _fetcher(self) -> DocumentFetcher:
        ca_file = self.issuer.entry.ca_file
        try:
            tls = client_context(self._home / ca_file) if ca_file else None
        except TlsFileError as error:
            raise FetchError(f"its ca_file {error}") from None
        return DocumentFetcher(self._session, self._limits, tls)

    def _unavailable(self) -> Refusal:
        cause = f"issuer {self.issuer.name}: {self.problem or 'its keys have expired'}"
        message = "The identity provider cannot be reached."
        return Refusal(Reason.ISSUER_UNAVAILABLE, message, cause=cause, retry_after=5)


class IdentityProviders:
    """Identity providers is the registry of the external issuers in the active revision, by name and by URL."""

    def __init__(self, home: Path, session: HttpClient, limits: Limits, tasks: BackgroundTasks) -> None:
        self._home, self._session, self._limits, self._tasks = home, session, limits, tasks
        self.by_name: dict[str, IdentityProvider] = {}
        self.by_url: dict[str, IdentityProvider] = {}
        self._verified: LruCache[bytes, tuple[VerifiedToken, PublicKey, IdentityProvider]] = LruCache(0)

    def register(self, issuers: Iterable[FederatedIssuer]) -> None:
        earlier, self.by_name = self.by_name, {}
        for issuer in issuers:
            provider = earlier.get(issuer.name)
            if provider and _key_sources(provider.issuer) == _key_sources(issuer):
                provider.issuer = issuer
            else:
                provider = IdentityProvider(issuer, self._home, self._session, self._limits, self._tasks)
            self.by_name[issuer.name] = provider
            provider.refresher.begin()
        self.by_url = {provider.issuer.entry.url: provider for provider in self.by_name.values()}
        self._verified = LruCache(EXTERNAL_CACHE_SIZE)  # A revision may read the same token differently.

    def known(self, text: str) -> VerifiedToken | None:
        """Return an access token that was verified under this revision, if its issuer still has the signing key."""
        entry = self._verified.get(cache_key(text.encode(errors="surrogatepass")))
        return entry[0] if entry and entry[1] in entry[2].keys else None

    async def verify(self, provider: IdentityProvider, text: str, audience: str) -> VerifiedToken:
        """Verify a provider's access token, and remember it. Raises Refusal."""
        verified = self._verified  # If the revision changes while keys are fetched, its cache must not get the result.
        token, signer = provider.issuer.read_access_token(text, await provider.keys_for(text), audience)
        verified.put(cache_key(text.encode()), (token, signer, provider))
        return token

    def issuer_claimed_by(self, unverified_claims: dict[str, Any], own_issuer: str) -> object:
        """Return a token's `iss`. A JWT-SVID may have none, or an unknown one, and then its trust domain counts."""
        iss = unverified_claims.get("iss")
        if isinstance(iss, str) and (iss == own_issuer or iss in self.by_url):
            return iss
        return domain if (domain := trust_domain_of(unverified_claims)) in self.by_url else iss

    async def refresh_due(self) -> None:
        for provider in self.by_name.values():
            provider.refresher.begin_if_older(self._limits.card_refresh_seconds)

    async def settle(self) -> None:
        await asyncio.gather(*(provider.refresher.settle() for provider in self.by_name.values()))

    def problems(self) -> list[dict[str, Any]]:
        providers = self.by_name.values()
        for_signing_in = sum(bool(provider.issuer.entry.sign_in) for provider in providers)
        found = {provider.issuer.name: provider.problem_among(for_signing_in) for provider in providers}
        skipped = {provider.issuer.name: provider.skipped_keys for provider in providers}
        return [
            {"kind": kind, "name": name, "problem": problem}
            for kind, by_name in (("issuer", found), ("keys of issuer", skipped))
            for name, problem in by_name.items()
            if problem
        ]


def _key_sources(issuer: FederatedIssuer) -> object:
    """Return the settings that fetched keys and endpoints depend on. While these are unchanged, those stay valid."""
    entry = issuer.entry
    return entry.url, entry.keys, entry.keys_url, entry.ca_file, entry.allow_http, bool(entry.sign_in)
