"""The short session between a user's sign-in and their consent to one app."""

import secrets
from dataclasses import dataclass

import msgspec

from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.oauth.signin.browser_request import BrowserRequest
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.sessions import SessionStore


class SignInCookie(msgspec.Struct):
    """The cookie of a user who has signed in."""

    id: str


@dataclass(frozen=True)
class SignInSessions:
    """The sign-in sessions remember which user a browser has signed in as, until that user answers one app."""

    _sessions: SessionStore
    _authenticator: Authenticator
    _deny_list: DenyList

    async def resolve(self, request: BrowserRequest, identity: CallerIdentity) -> Principal:
        """Return the identity's principal. Raises Refusal if it is locked, after naming it in the record."""
        principal = await self._authenticator.resolve(identity, request.revision, None)
        request.record.name_principal(principal)
        self._deny_list.require_active(principal)
        return principal

    async def sign_in(self, request: BrowserRequest, user: AuthenticatedParty) -> tuple[SignInCookie, Principal]:
        principal = await self.resolve(request, CallerIdentity(subject=user, scopes=()))
        request.set_cookie(cookie := SignInCookie(secrets.token_hex(16)))
        await self._sessions.keep(cookie.id, msgspec.json.encode(user), request.expires_at)
        request.record.action, request.record.outcome = "SignIn", "allow"
        return cookie, principal

    async def user(self, cookie: SignInCookie | None, *, and_sign_out: bool = False) -> AuthenticatedParty | None:
        stored = cookie and await self._sessions.recall(cookie.id, and_forget=and_sign_out)
        return msgspec.json.decode(stored, type=AuthenticatedParty) if stored else None

    async def sign_out(self, request: BrowserRequest) -> None:
        await self.user(request.read_cookie(SignInCookie), and_sign_out=True)
        request.new_cookies.pop(SignInCookie.__name__, None)
