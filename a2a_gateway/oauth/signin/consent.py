"""The authorization endpoint. Consent is asked each time, so none that was given to one client serves another."""

import math
from urllib.parse import urlsplit

import msgspec

from a2a_gateway.config.redirects import is_registered
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.oauth.authorization_request import (
    AuthorizationRequest,
    read_authorization,
    read_redirect_uri,
    response_url,
    with_query,
)
from a2a_gateway.oauth.forms import OAuthError, agent_in
from a2a_gateway.oauth.grants.authorization_code import AuthorizationCode, grant_id, new_family
from a2a_gateway.oauth.metadata import AUTHORIZE_PATH
from a2a_gateway.oauth.signin import console, oidc
from a2a_gateway.oauth.signin.browser_request import (
    BrowserRedirect,
    BrowserRequest,
    SignInCookie,
    SignInPage,
    out_of_date,
)


class _ConsentForm(msgspec.Struct):
    """The consent form's hidden field. It ties the answer to what was shown, and to whom."""

    asked: AuthorizationRequest
    scopes: tuple[str, ...]
    signed_in: SignInCookie


async def authorize(visit: BrowserRequest) -> SignInPage | BrowserRedirect:
    form, revision, issuer = visit.form, visit.revision, visit.authority.issuer
    client, redirect_uri = read_redirect_uri(form, revision)
    try:
        asked = read_authorization(form, client, redirect_uri, issuer, revision)
    except OAuthError as error:
        visit.record.outcome, visit.record.reason = "deny", error.error
        facts = {"error": error.error, "error_description": error.description}
        return await visit.to_app(response_url(redirect_uri, form.get("state", ""), issuer, **facts))
    if "provider" not in form and (signed_in := visit.kept(SignInCookie)) and (person := await visit.person(signed_in)):
        try:
            return await _ask(visit, asked, signed_in, person)
        except Refusal as refusal:
            if refusal.reason is not Reason.INVALID_TOKEN:  # Otherwise that person was removed.
                raise
    providers = oidc.sign_in_providers(revision)
    chosen = form.get("provider", providers[0] if len(providers) == 1 and not revision.users else "")
    if chosen in providers:
        return await oidc.begin(visit, chosen, asked)
    again = {name: value for name, value in form.items() if name != "provider"}
    here = issuer + AUTHORIZE_PATH
    choices = {name: with_query(here, again | {"provider": name}) for name in providers}
    facts_shown = {"client": client.name, "providers": choices, "takes_links": bool(revision.users)}
    return SignInPage("sign_in", facts_shown | {"again": with_query(here, again)})


async def callback(visit: BrowserRequest, provider_name: str | None) -> SignInPage | BrowserRedirect:
    asked, person = await oidc.finish(visit, provider_name)
    if asked is None:
        if person is None:
            raise OAuthError("access_denied", "Your identity provider did not sign you in.", status=403)
        return await console.enter(visit, CallerIdentity(subject=person, scopes=("admin",)))
    if person is None:
        return await _declined(visit, asked, "the provider did not sign the person in")
    return await _ask(visit, asked, (await visit.sign_in(person))[0], person)


async def answer(visit: BrowserRequest) -> BrowserRedirect:
    question, signed_in = visit.brought("question", _ConsentForm), visit.kept(SignInCookie)
    person = question and question.signed_in == signed_in and await visit.person(signed_in, and_sign_out=True)
    if not (question and person):
        raise out_of_date("the consent form is not this browser's, or was sent before")
    asked, authority = question.asked, visit.authority
    await _with_client(visit, asked, person)
    if visit.form.get("answer") != "allow":
        return await _declined(visit, asked, "the person said no")
    code = AuthorizationCode(asked, question.scopes, new_family(), visit.now + authority.settings.limits.code_seconds)
    await authority.sessions.keep(grant_id(code.family), msgspec.json.encode(person), code.expires_at)
    visit.record.outcome, visit.record.tokens = "allow", [grant_id(code.family)]
    visit.record.details = {"scope": " ".join(code.scopes), "audience": asked.audience}
    ticket = authority.tickets.issue(code, code.expires_at)
    return await visit.to_app(response_url(asked.redirect_uri, asked.state, authority.issuer, code=ticket))


async def _ask(
    visit: BrowserRequest, asked: AuthorizationRequest, signed_in: SignInCookie, person: AuthenticatedParty
) -> SignInPage | BrowserRedirect:
    principal, issuer = await _with_client(visit, asked, person), visit.authority.issuer
    if not principal.scopes:
        return await _declined(visit, asked, "the person holds none of the scopes")
    question = _ConsentForm(asked, tuple(sorted(principal.scopes)), signed_in)
    callback_parts = urlsplit(asked.redirect_uri)
    is_web = callback_parts.scheme in ("http", "https")
    facts = {
        "client": principal.consented_client,
        "person": principal.entity.id,
        "scopes": question.scopes,
        "agent": agent_in(asked.audience, issuer),
        "destination": callback_parts.netloc if is_web else f"{callback_parts.scheme}:",
        "duration": _in_words(visit.authority.settings.limits.refresh_token_seconds),
        "action": issuer + AUTHORIZE_PATH,
        "question": visit.ticket(question),
    }
    return SignInPage("consent", facts)


async def _with_client(visit: BrowserRequest, asked: AuthorizationRequest, person: AuthenticatedParty) -> Principal:
    """The client is looked at again at each step, since it may have changed while the person was away."""
    client = AuthenticatedParty(uid=asked.client_uid, auth_method="")
    principal = await visit.standing(CallerIdentity(subject=person, scopes=asked.scopes, client=client))
    _require_registered(visit, asked)
    return principal


def _require_registered(visit: BrowserRequest, asked: AuthorizationRequest) -> None:
    entries = (client.entry for client in visit.revision.clients.values() if client.entry.uid == asked.client_uid)
    if not any(is_registered(asked.redirect_uri, entry.redirect_uris) for entry in entries):
        raise out_of_date("the redirect_uri is no longer registered")


async def _declined(visit: BrowserRequest, asked: AuthorizationRequest, cause: str) -> BrowserRedirect:
    _require_registered(visit, asked)
    visit.record.outcome, visit.record.reason, visit.record.cause = "deny", "access_denied", cause
    return await visit.to_app(
        response_url(asked.redirect_uri, asked.state, visit.authority.issuer, error="access_denied")
    )


def _in_words(seconds: int) -> str:
    unit, size = ("days", 86_400) if seconds > 2 * 86_400 else ("hours", 3600) if seconds > 3600 else ("minutes", 60)
    return f"{max(2, math.ceil(seconds / size))} {unit}"
