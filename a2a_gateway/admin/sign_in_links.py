"""The admin operations that make one-time sign-in links, for a user or for the console."""

import secrets
from dataclasses import dataclass
from typing import Annotated, TypedDict

from msgspec import Meta, Struct
from msgspec.structs import replace

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import did_you_mean, quoted, timestamp
from a2a_gateway.admin.operation import AdminArguments, Timestamp, operation
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.identity.principal import BEARER
from a2a_gateway.identity.tickets import CONSOLE_SIGN_IN_PATH, SIGN_IN_PATH, ConsoleSignInLink, SignInLink, TicketCodec
from a2a_gateway.policy.vocabulary import ISSUE_SIGN_IN_LINK, OPEN_CONSOLE
from a2a_gateway.reload.active_policy import ActivePolicy


class UserLinkArguments(AdminArguments, kw_only=True):
    """The user for whom a sign-in link is made."""

    name: Annotated[str, Meta(description="A user in trust.toml.")]


class OneTimeLink(TypedDict):
    """A sign-in link that works once."""

    url: str
    expires_at: Timestamp


@dataclass(frozen=True)
class SignInLinkOperations:
    """The admin operations that make sign-in links."""

    public_url: str
    policy: ActivePolicy
    tickets: TicketCodec
    link_seconds: float

    @operation("POST", "users/link", ISSUE_SIGN_IN_LINK)
    async def user_link(self, context: CallContext, args: UserLinkArguments) -> OneTimeLink:
        """Make a sign-in link for a user."""
        users = self.policy.revision.users
        if args.name not in users:
            raise Refusal(Reason.NOT_FOUND, f"There is no user {quoted(args.name)}.{did_you_mean(args.name, users)}")
        context.details["user"] = args.name
        link = SignInLink(secrets.token_hex(16), users[args.name].uid)
        return self._url(SIGN_IN_PATH, link, clock.now() + self.link_seconds)

    @operation("POST", "console/link", OPEN_CONSOLE)
    async def console_link(self, context: CallContext, _: AdminArguments) -> OneTimeLink:
        """Make a link that opens the console as the caller."""
        admin, token_ends = context.principal, context.principal.expires_at or 0
        # A cookie is bound to no key, whatever the admin's token is bound to, and policy must know that.
        identity = replace(admin.identity, subject=replace(admin.identity.subject, proof=BEARER), scopes=("admin",))
        # The session outlasts the token only for a client that has just proven its key. Any other token may be stolen.
        may_outlast = admin.entity.type == "Client" and admin.auth_context.proof != BEARER
        link = ConsoleSignInLink(secrets.token_hex(16), identity, None if may_outlast else token_ends)
        return self._url(CONSOLE_SIGN_IN_PATH, link, min(token_ends, clock.now() + self.link_seconds))

    def _url(self, path: str, link: Struct, expires_at: float) -> OneTimeLink:
        ticket = self.tickets.issue(link, expires_at)
        return {"url": f"{self.public_url}{path}?link={ticket}", "expires_at": timestamp(expires_at)}
