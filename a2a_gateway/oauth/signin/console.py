"""Signing in to the console: by a link that works once, or through an outside provider."""

import secrets

import msgspec

from a2a_gateway.identity.principal import CallerIdentity
from a2a_gateway.identity.tickets import CONSOLE_SIGN_IN_PATH, ConsoleSignInLink
from a2a_gateway.oauth.forms import OAuthError
from a2a_gateway.oauth.signin import oidc
from a2a_gateway.oauth.signin.browser_request import BrowserRedirect, BrowserRequest, SignInPage
from a2a_gateway.oauth.signin.console_sessions import CONSOLE_COOKIE, CONSOLE_PATH, ConsoleSession, open_session
from a2a_gateway.oauth.signin.link import invitation, takes_up
from a2a_gateway.policy.vocabulary import GATEWAY, OPEN_CONSOLE, AccessRequest


async def offer(visit: BrowserRequest) -> SignInPage | BrowserRedirect:
    """Opening a link uses nothing up, since mail and chat programs open links."""
    if visit.form.get("provider") in oidc.sign_in_providers(visit.revision):
        return await oidc.begin(visit, visit.form["provider"], None)
    if "link" not in visit.form:
        return _to_the_console(visit)
    if (link := visit.brought("link", ConsoleSignInLink)) is None:
        raise _spent("the link is not valid")
    principal = await visit.authority.authenticator.resolve(link.identity, visit.revision, None)
    return invitation(visit, link.id, principal.entity.id, CONSOLE_SIGN_IN_PATH)


async def accept(visit: BrowserRequest) -> BrowserRedirect:
    link = visit.brought("link", ConsoleSignInLink)
    if not (link and await takes_up(visit, link.id)):
        raise _spent("the link was used before, or was not opened in this browser")
    return await enter(visit, link.identity, link.until)


async def enter(visit: BrowserRequest, identity: CallerIdentity, until: int | None = None) -> BrowserRedirect:
    """The session has an id among the `tokens` of its records, so it can be locked like a token."""
    identity = msgspec.structs.replace(identity, lineage=(*identity.lineage, secrets.token_hex(16)))
    record, authority = visit.record, visit.authority
    record.action, record.resource, record.via = OPEN_CONSOLE.name, str(GATEWAY), "console"
    principal = await visit.standing(identity)
    record.rules = visit.revision.require(principal, [AccessRequest(OPEN_CONSOLE, GATEWAY)])
    longest = int(visit.now) + authority.settings.limits.console_seconds
    session = ConsoleSession(identity, min(longest, until or longest))
    visit.new_cookies[CONSOLE_COOKIE] = await open_session(authority.sessions, session)
    record.outcome = "allow"
    return _to_the_console(visit)


def _to_the_console(visit: BrowserRequest) -> BrowserRedirect:
    return BrowserRedirect(f"{visit.authority.issuer}{CONSOLE_PATH}/")


def _spent(cause: str) -> OAuthError:
    message = "This link has expired or has been used. For another, run: a2a-gateway console"
    return OAuthError("invalid_grant", message, cause=cause)
