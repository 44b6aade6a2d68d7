"""One request from a person's browser, and what it gets."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from a2a_gateway.audit.records import Record
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Identity, Party, Principal
from a2a_gateway.oauth.authority import Authority
from a2a_gateway.oauth.forms import Form, OAuthError

T = TypeVar("T", bound=msgspec.Struct)


@dataclass(frozen=True)
class Page:
    template: str
    facts: dict[str, Any]
    status: int = 200


@dataclass(frozen=True)
class Redirect:
    url: str


class SignedIn(msgspec.Struct):
    """The cookie of a person who has signed in."""

    id: str


@dataclass
class Visit:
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
        return await self.authority.state.is_first_use(name, self.expires_at)

    async def standing(self, identity: Identity) -> Principal:
        return await self.authority.standing(identity, self.revision, self.record, None)

    async def sign_in(self, person: Party) -> tuple[SignedIn, Principal]:
        principal = await self.standing(Identity(subject=person, scopes=()))
        self.keep(signed_in := SignedIn(secrets.token_hex(16)))
        await self.authority.state.keep(signed_in.id, msgspec.json.encode(person), self.expires_at)
        self.record.action, self.record.outcome = "SignIn", "allow"
        return signed_in, principal

    async def person(self, signed_in: SignedIn | None, *, and_sign_out: bool = False) -> Party | None:
        kept = signed_in and await self.authority.state.recall(signed_in.id, and_forget=and_sign_out)
        return msgspec.json.decode(kept, type=Party) if kept else None

    async def to_app(self, url: str) -> Redirect:
        """It ends the sign-in. Cookies know no ports, so an app on the gateway's host is sent this one too."""
        await self.person(self.kept(SignedIn), and_sign_out=True)
        self.new_cookies.pop(SignedIn.__name__, None)
        return Redirect(url)


def out_of_date(cause: str) -> OAuthError:
    message = "This page has expired, was used before, or was begun in another browser. Start again from your app."
    return OAuthError("invalid_grant", message, cause=cause)
