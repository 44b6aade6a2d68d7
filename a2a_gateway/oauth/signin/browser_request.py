"""One request from a person's browser, and what it gets."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from a2a_gateway.audit.records import Record
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.oauth.client_request import Authority
from a2a_gateway.oauth.forms import Form, OAuthError
from a2a_gateway.revision.revision import Revision

T = TypeVar("T", bound=msgspec.Struct)


@dataclass(frozen=True)
class SignInPage:
    template: str
    facts: dict[str, Any]
    status: int = 200


@dataclass(frozen=True)
class BrowserRedirect:
    url: str


class SignInCookie(msgspec.Struct):
    """The cookie of a person who has signed in."""

    id: str


@dataclass
class BrowserRequest:
    authority: Authority
    revision: Revision
    now: float
    form: Form
    cookies: Mapping[str, str]
    record: Record
    """It is written if it is given an outcome. Showing a page decides nothing."""
    new_cookies: dict[str, str] = field(default_factory=dict)

    def ticket(self, content: msgspec.Struct) -> str:
        return self.authority.tickets.issue(content, self.expires_at)

    @property
    def expires_at(self) -> float:
        return self.now + self.authority.settings.limits.sign_in_seconds

    def brought(self, name: str, kind: type[T]) -> T | None:
        return self.authority.tickets.read(self.form.get(name), kind, self.now)

    def keep(self, content: msgspec.Struct) -> None:
        self.new_cookies[type(content).__name__] = self.ticket(content)

    def kept(self, kind: type[T]) -> T | None:
        return self.authority.tickets.read(self.cookies.get(kind.__name__), kind, self.now)

    async def is_first_use(self, *name: str) -> bool:
        return await self.authority.replay_cache.is_first_use(name, self.expires_at)

    async def standing(self, identity: CallerIdentity) -> Principal:
        return await self.authority.standing(identity, self.revision, self.record, None)

    async def sign_in(self, person: AuthenticatedParty) -> tuple[SignInCookie, Principal]:
        principal = await self.standing(CallerIdentity(subject=person, scopes=()))
        self.keep(signed_in := SignInCookie(secrets.token_hex(16)))
        await self.authority.sessions.keep(signed_in.id, msgspec.json.encode(person), self.expires_at)
        self.record.action, self.record.outcome = "SignIn", "allow"
        return signed_in, principal

    async def person(self, signed_in: SignInCookie | None, *, and_sign_out: bool = False) -> AuthenticatedParty | None:
        kept = signed_in and await self.authority.sessions.recall(signed_in.id, and_forget=and_sign_out)
        return msgspec.json.decode(kept, type=AuthenticatedParty) if kept else None

    async def to_app(self, url: str) -> BrowserRedirect:
        """It ends the sign-in. Cookies know no ports, so an app on the gateway's host is sent this one too."""
        await self.person(self.kept(SignInCookie), and_sign_out=True)
        self.new_cookies.pop(SignInCookie.__name__, None)
        return BrowserRedirect(url)


def out_of_date(cause: str) -> OAuthError:
    message = "This page has expired, was used before, or was begun in another browser. Start again from your app."
    return OAuthError("invalid_grant", message, cause=cause)
