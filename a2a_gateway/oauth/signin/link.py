"""Signing a person in by a one-time link. Opening it uses nothing up, since mail and chat programs open links."""

import secrets

import msgspec

from a2a_gateway.identity.principal import AuthenticatedParty
from a2a_gateway.identity.tickets import SIGN_IN_PATH, SignInLink
from a2a_gateway.oauth.forms import OAuthError
from a2a_gateway.oauth.signin.browser_request import BrowserRequest, SignInPage


class LinkLoginState(msgspec.Struct):
    """The cookie of a browser that has seen whom a link is for, so that no other site can sign it in unawares."""

    link_id: str
    form: str


async def offer(visit: BrowserRequest) -> SignInPage:
    link = visit.brought("link", SignInLink)
    names = [name for name, entry in visit.revision.users.items() if link and entry.uid == link.user_uid]
    if not (link and names):
        raise _spent("the link is not valid")
    return invitation(visit, link.id, names[0], SIGN_IN_PATH)


async def accept(visit: BrowserRequest) -> SignInPage:
    link = visit.brought("link", SignInLink)
    if not (link and await takes_up(visit, link.id)):
        raise _spent("the link was used before, or was not opened in this browser")
    _, principal = await visit.sign_in(AuthenticatedParty(uid=link.user_uid, auth_method="link"))
    return SignInPage("signed_in", {"person": principal.entity.id})


def invitation(visit: BrowserRequest, link_id: str, person: str, path: str) -> SignInPage:
    visit.keep(invited := LinkLoginState(link_id, secrets.token_hex(16)))
    fields = {"link": visit.form["link"], "form": invited.form}
    return SignInPage("link", {"person": person, "action": visit.authority.issuer + path, "fields": fields})


async def takes_up(visit: BrowserRequest, link_id: str) -> bool:
    """Whether this browser was shown the invitation, and is the first to answer it. That uses the link up."""
    return visit.kept(LinkLoginState) == LinkLoginState(
        link_id, visit.form.get("form", "")
    ) and await visit.is_first_use(link_id)


def _spent(cause: str) -> OAuthError:
    return OAuthError("invalid_grant", "This link has expired or has been used. Ask an admin for another.", cause=cause)
