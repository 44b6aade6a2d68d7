"""The authorization endpoint. It asks for consent each time, so consent to one client never serves another."""

import math
from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.redirect_uris import is_registered
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.oauth.authorization_request import AuthorizationRequest, read_authorization, read_redirect_uri
from a2a_gateway.oauth.forms import OAuthError, agent_in, with_query
from a2a_gateway.oauth.grants.authorization_code import AuthorizationCode, AuthorizationCodeGrant
from a2a_gateway.oauth.grants.refresh_token import grant_id, new_family
from a2a_gateway.oauth.metadata import AUTHORIZE_PATH
from a2a_gateway.oauth.signin.browser_request import BrowserRedirect, BrowserRequest, SignInPage, out_of_date
from a2a_gateway.oauth.signin.consent_sessions import SignInCookie, SignInSessions
from a2a_gateway.oauth.signin.console import ConsoleSignIn
from a2a_gateway.oauth.signin.oidc import OidcSignIn, sign_in_providers


class _ConsentForm(msgspec.Struct):
    """The consent form's hidden field. It ties the user's answer to what was shown, and to whom."""

    authorization: AuthorizationRequest
    scopes: tuple[str, ...]
    cookie: SignInCookie


@dataclass(frozen=True)
class AuthorizationEndpoint:
    """The authorization endpoint signs a user in, asks for consent, and sends the app an authorization code."""

    _sessions: SignInSessions
    _oidc: OidcSignIn
    _console: ConsoleSignIn
    _codes: AuthorizationCodeGrant
    _limits: Limits

    async def show(self, request: BrowserRequest) -> SignInPage | BrowserRedirect:
        """Handle an app's authorization request: ask for consent, or first have the user sign in."""
        form, revision, issuer = request.form, request.revision, request.issuer
        client, redirect_uri = read_redirect_uri(form, revision)
        try:
            authz = read_authorization(form, client, redirect_uri, issuer, revision)
        except OAuthError as error:
            request.record.outcome, request.record.reason = "deny", error.error
            result = {"error": error.error, "error_description": error.description}
            return await self._to_app(request, redirect_uri, form.get("state", ""), **result)
        cookie = None if "provider" in form else request.read_cookie(SignInCookie)
        if cookie and (user := await self._sessions.user(cookie)):
            try:
                return await self._ask(request, authz, cookie, user)
            except Refusal as refusal:
                if refusal.reason is not Reason.INVALID_TOKEN:  # Otherwise the user was removed, and signs in again.
                    raise
        providers = sign_in_providers(revision)
        chosen = form.get("provider", providers[0] if len(providers) == 1 and not revision.users else "")
        if chosen in providers:
            return await self._oidc.begin(request, chosen, authz)
        url, query = issuer + AUTHORIZE_PATH, {name: value for name, value in form.items() if name != "provider"}
        choices = {name: with_query(url, query | {"provider": name}) for name in providers}
        facts = {"client": client.name, "providers": choices, "takes_links": bool(revision.users)}
        return SignInPage("sign_in", facts | {"again": with_query(url, query)})

    async def callback(self, request: BrowserRequest, provider: str | None = None) -> SignInPage | BrowserRedirect:
        """Handle a browser's return from an identity provider: ask for consent, or open the console."""
        authz, user = await self._oidc.finish(request, provider)
        if authz is None:
            if user is None:
                raise OAuthError("access_denied", "Your identity provider did not sign you in.", status=403)
            return await self._console.open(request, CallerIdentity(subject=user, scopes=("admin",)))
        if user is None:
            return await self._deny(request, authz, "the provider did not sign the user in")
        return await self._ask(request, authz, (await self._sessions.sign_in(request, user))[0], user)

    async def submit(self, request: BrowserRequest) -> BrowserRedirect:
        """Handle the consent form: send the app a code, or access_denied."""
        consent, cookie = request.read_field("question", _ConsentForm), request.read_cookie(SignInCookie)
        user = consent and consent.cookie == cookie and await self._sessions.user(cookie, and_sign_out=True)
        if not (consent and user):
            raise out_of_date("the consent form is not this browser's, or was sent before")
        authz = consent.authorization
        await self._check(request, authz, user)
        if request.form.get("answer") != "allow":
            return await self._deny(request, authz, "the user said no")
        code = AuthorizationCode(authz, consent.scopes, new_family(), request.now + self._limits.code_seconds)
        text = await self._codes.issue_code(code, user)
        request.record.outcome, request.record.tokens = "allow", [grant_id(code.family)]
        request.record.details = {"scope": " ".join(code.scopes), "audience": authz.audience}
        return await self._to_app(request, authz.redirect_uri, authz.state, code=text)

    async def _ask(
        self, request: BrowserRequest, authz: AuthorizationRequest, cookie: SignInCookie, user: AuthenticatedParty
    ) -> SignInPage | BrowserRedirect:
        principal = await self._check(request, authz, user)
        if not principal.scopes:
            return await self._deny(request, authz, "the user holds none of the scopes")
        consent = _ConsentForm(authz, tuple(sorted(principal.scopes)), cookie)
        callback = urlsplit(authz.redirect_uri)
        facts = {
            "client": principal.consented_client,
            "person": principal.entity.id,
            "scopes": consent.scopes,
            "agent": agent_in(authz.audience, request.issuer),
            "destination": callback.netloc if callback.scheme in ("http", "https") else f"{callback.scheme}:",
            "duration": _in_words(self._limits.refresh_token_seconds),
            "action": request.issuer + AUTHORIZE_PATH,
            "question": request.encrypt(consent),
        }
        return SignInPage("consent", facts)

    async def _check(self, request: BrowserRequest, authz: AuthorizationRequest, user: AuthenticatedParty) -> Principal:
        """Return the user's principal with the client. Each step checks both again, since either may have changed."""
        client = AuthenticatedParty(uid=authz.client_uid, auth_method="")
        identity = CallerIdentity(subject=user, scopes=authz.scopes, client=client)
        principal = await self._sessions.resolve(request, identity)
        _require_registered(request, authz)
        return principal

    async def _deny(self, request: BrowserRequest, authz: AuthorizationRequest, cause: str) -> BrowserRedirect:
        _require_registered(request, authz)
        request.record.outcome, request.record.reason, request.record.cause = "deny", "access_denied", cause
        return await self._to_app(request, authz.redirect_uri, authz.state, error="access_denied")

    async def _to_app(self, request: BrowserRequest, redirect_uri: str, state: str, **result: str) -> BrowserRedirect:
        """Send the app its response, with the `iss` that tells it which server responded (RFC 9207)."""
        # Cookies ignore ports, so an app on the gateway's host would receive the sign-in cookie too.
        await self._sessions.sign_out(request)
        result |= {"state": state} if state else {}
        return BrowserRedirect(with_query(redirect_uri, result | {"iss": request.issuer}))


def _require_registered(request: BrowserRequest, authz: AuthorizationRequest) -> None:
    entries = (each.entry for each in request.revision.clients.values() if each.entry.uid == authz.client_uid)
    if not any(is_registered(authz.redirect_uri, entry.redirect_uris) for entry in entries):
        raise out_of_date("the redirect_uri is no longer registered")


def _in_words(seconds: int) -> str:
    unit, size = ("days", 86_400) if seconds > 2 * 86_400 else ("hours", 3600) if seconds > 3600 else ("minutes", 60)
    return f"{max(2, math.ceil(seconds / size))} {unit}"
