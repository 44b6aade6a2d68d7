"""The gateway's keys, and sign-in links."""

import secrets
import time
from typing import NotRequired, TypedDict, cast

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin.operation import Admin, Arguments, Errand, Operation, Timestamp
from a2a_gateway.identity.principal import BEARER, Identity, Party
from a2a_gateway.identity.roster import ClientCard
from a2a_gateway.identity.tickets import CONSOLE_SIGN_IN_PATH, SIGN_IN_PATH, ConsoleLink, SignInLink
from a2a_gateway.policy.vocabulary import GATEWAY, ISSUE_SIGN_IN_LINK, OPEN_CONSOLE, RELOAD_KEYS, Demand
from a2a_gateway.text import did_you_mean, quoted, timestamp


class Person(Arguments, kw_only=True):
    name: str
    """A user in trust.toml."""
    console: bool = False
    """The link opens the console, and is not for an app."""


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


async def reload_keys(errand: Errand, _: Arguments) -> KeySet:
    await errand.admin.keys.reload()
    return {"keys": cast(list[PublicJwk], errand.admin.keys.ring.published)}


async def sign_in_link(errand: Errand, person: Person) -> OneTimeLink:
    admin, users = errand.admin, errand.admin.in_force.revision.users
    if person.name not in users:
        raise Refusal(Reason.NOT_FOUND, f"There is no user {quoted(person.name)}.{did_you_mean(person.name, users)}")
    errand.permit.details["user"] = person.name
    link_id, uid = secrets.token_hex(16), users[person.name].uid
    if not person.console:
        return _link(admin, SIGN_IN_PATH, SignInLink(link_id, uid))
    identity = Identity(subject=Party(uid=uid, auth_method="link"), scopes=("admin",))
    revision = admin.in_force.revision
    if not revision.permits(revision.roster.resolve(identity, lambda _: ClientCard()), Demand(OPEN_CONSOLE, GATEWAY)):
        message = f'{person.name} may not open the console: that needs the scope "admin", and a rule for OpenConsole.'
        raise Refusal(Reason.INVALID_PARAMS, message)
    return _link(admin, CONSOLE_SIGN_IN_PATH, ConsoleLink(link_id, identity))


async def console_link(errand: Errand, _: Arguments) -> OneTimeLink:
    """Whatever the token that asks is bound to, a cookie is bound to nothing, and policy is told so."""
    asking = errand.principal.identity
    subject = msgspec.structs.replace(asking.subject, proof=BEARER)
    identity = msgspec.structs.replace(asking, subject=subject, scopes=("admin",))
    return _link(errand.admin, CONSOLE_SIGN_IN_PATH, ConsoleLink(secrets.token_hex(16), identity))


def _link(admin: Admin, path: str, content: msgspec.Struct) -> OneTimeLink:
    expires_at = time.time() + admin.limits.sign_in_seconds
    ticket = admin.tickets.issue(content, expires_at)
    return {"url": f"{admin.public_url}{path}?link={ticket}", "expires_at": timestamp(expires_at)}


OPERATIONS = (
    Operation(
        "POST", "keys/reload", RELOAD_KEYS, Arguments, reload_keys, summary="Read the gateway's signing keys again"
    ),
    Operation("POST", "users/link", ISSUE_SIGN_IN_LINK, Person, sign_in_link, summary="Make a sign-in link for a user"),
    Operation(
        "POST",
        "console/link",
        OPEN_CONSOLE,
        Arguments,
        console_link,
        summary="Make a link that opens the console as the caller",
    ),
)
