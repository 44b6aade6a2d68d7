"""The gateway's keys, and sign-in links."""

import secrets
import time

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.identity.tickets import SIGN_IN_PATH, SignInLink
from a2a_gateway.policy.vocabulary import ISSUE_SIGN_IN_LINK, RELOAD_KEYS
from a2a_gateway.text import did_you_mean, quoted, timestamp


class Person(Arguments, kw_only=True):
    name: str


async def reload_keys(errand: Errand, _: Arguments) -> object:
    await errand.admin.keys.reload()
    return {"keys": errand.admin.keys.ring.published}


async def sign_in_link(errand: Errand, person: Person) -> object:
    admin, users = errand.admin, errand.admin.in_force.revision.users
    if person.name not in users:
        raise Refusal(Reason.NOT_FOUND, f"There is no user {quoted(person.name)}.{did_you_mean(person.name, users)}")
    expires_at = time.time() + admin.limits.sign_in_seconds
    ticket = admin.tickets.issue(SignInLink(secrets.token_hex(16), users[person.name].uid), expires_at)
    errand.permit.details["user"] = person.name
    return {"url": f"{admin.public_url}{SIGN_IN_PATH}?link={ticket}", "expires_at": timestamp(expires_at)}


OPERATIONS = (
    Operation("POST", "keys/reload", RELOAD_KEYS, Arguments, reload_keys),
    Operation("POST", "users/link", ISSUE_SIGN_IN_LINK, Person, sign_in_link),
)
