"""The gateway's keys, and sign-in links."""

import secrets
from typing import NotRequired, TypedDict, cast

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import did_you_mean, quoted, timestamp
from a2a_gateway.admin.operation import Admin, AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import BEARER
from a2a_gateway.identity.tickets import CONSOLE_SIGN_IN_PATH, SIGN_IN_PATH, ConsoleSignInLink, SignInLink
from a2a_gateway.policy.vocabulary import ISSUE_SIGN_IN_LINK, OPEN_CONSOLE, RELOAD_KEYS


class Person(Arguments, kw_only=True):
    name: str
    """A user in trust.toml."""


class PublicJwk(TypedDict):
    """RFC 7517."""

    kty: str
    crv: NotRequired[str]
    x: NotRequired[str]
    y: NotRequired[str]
    n: NotRequired[str]
    e: NotRequired[str]
    kid: str
    alg: NotRequired[str]
    use: str
    a2a_gateway_purpose: str
    """What the gateway signs with it."""


class KeySet(TypedDict):
    keys: list[PublicJwk]


class OneTimeLink(TypedDict):
    url: str
    expires_at: Timestamp


async def reload_keys(context: AdminContext, _: Arguments) -> KeySet:
    await context.admin.keys.reload()
    return {"keys": cast(list[PublicJwk], context.admin.keys.ring.published)}


async def sign_in_link(context: AdminContext, person: Person) -> OneTimeLink:
    admin, users = context.admin, context.admin.in_force.revision.users
    if person.name not in users:
        raise Refusal(Reason.NOT_FOUND, f"There is no user {quoted(person.name)}.{did_you_mean(person.name, users)}")
    context.permit.details["user"] = person.name
    expires_at = clock.now() + admin.limits.sign_in_seconds
    return _link(admin, SIGN_IN_PATH, SignInLink(secrets.token_hex(16), users[person.name].uid), expires_at)


async def console_link(context: AdminContext, _: Arguments) -> OneTimeLink:
    """Whatever the token that asks is bound to, a cookie is bound to nothing, and policy is told so."""
    admin, principal = context.admin, context.principal
    asking, token_ends = principal.identity, principal.expires_at or 0
    identity = msgspec.structs.replace(
        asking, subject=msgspec.structs.replace(asking.subject, proof=BEARER), scopes=("admin",)
    )
    # Only a client that has just shown its key gets longer than its token had. Any other token may be a stolen one.
    may_outlast = principal.entity.type == "Client" and principal.auth_context.proof != BEARER
    link = ConsoleSignInLink(secrets.token_hex(16), identity, None if may_outlast else token_ends)
    return _link(admin, CONSOLE_SIGN_IN_PATH, link, min(token_ends, clock.now() + admin.limits.sign_in_seconds))


def _link(admin: Admin, path: str, content: msgspec.Struct, expires_at: float) -> OneTimeLink:
    ticket = admin.tickets.issue(content, expires_at)
    return {"url": f"{admin.public_url}{path}?link={ticket}", "expires_at": timestamp(expires_at)}


OPERATIONS = (
    AdminOperation(
        "POST", "keys/reload", RELOAD_KEYS, Arguments, reload_keys, summary="Read the gateway's signing keys again"
    ),
    AdminOperation(
        "POST", "users/link", ISSUE_SIGN_IN_LINK, Person, sign_in_link, summary="Make a sign-in link for a user"
    ),
    AdminOperation(
        "POST",
        "console/link",
        OPEN_CONSOLE,
        Arguments,
        console_link,
        summary="Make a link that opens the console as the caller",
    ),
)
