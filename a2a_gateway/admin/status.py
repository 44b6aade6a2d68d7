"""The gateway's status, its agents and its callers."""

from typing import Literal, NotRequired, TypedDict, cast

from a2a_gateway import __version__
from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.admin.clock import ClockStatus, clock_status
from a2a_gateway.admin.operation import Admin, AdminContext, AdminOperation, Arguments, Freshness, Timestamp
from a2a_gateway.admin.store_usage import DiskReport, UsageSummary, disk_report, store_warnings, usage_summary
from a2a_gateway.cards.document import Card
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.config.fields import Scope
from a2a_gateway.config.trust_callers import CallerEntry
from a2a_gateway.policy.vocabulary import READ_STATUS, READ_TRUST
from a2a_gateway.upstream.a2a.card_status import CardState


class AgentState(TypedDict):
    name: str
    state: CardState
    problem: str | None
    """Why it has no route."""
    warning: str | None
    """What an admin should see to, although it has one."""


class RemoteProblem(TypedDict):
    kind: Literal["client", "issuer", "tool server"]
    name: str
    problem: str


class PolicySummary(TypedDict):
    revision: str
    rules: int
    clients: int
    files_in_force: bool
    """False if the home's files have changed since they were applied."""


class StoreSummary(TypedDict):
    epoch: int
    frames: int
    problem: str | None
    warnings: list[str]
    """What an admin should see to, although it can be used."""
    key_index_ready: bool
    """False while it is being built, when reads are slow."""
    usage: UsageSummary
    disk: DiskReport


class GatewayStatus(TypedDict):
    version: str
    url: str
    started_at: Timestamp
    policy: PolicySummary
    agents: list[AgentState]
    problems: list[RemoteProblem]
    locks: int
    store: StoreSummary
    clock: ClockStatus


class SignerKey(TypedDict):
    kid: str | None
    thumbprint: str
    lapse: str | None
    """Why it is no longer trusted."""


class AgentReport(TypedDict):
    """An agent without a route has `problem`. One with a route has the other optional members."""

    name: str
    uid: str
    url: str
    state: CardState
    warning: str | None
    pending_digest: str | None
    """That of the card that waits for approval."""
    problem: NotRequired[str | None]
    call_url: NotRequired[str]
    speaks: NotRequired[str]
    """The binding and version that the gateway calls it with."""
    names_own_host: NotRequired[bool]
    """Whether text in its card, which callers see, has a link to its host."""
    kid: NotRequired[str | None]
    form: NotRequired[str]
    """The signing form that verified."""
    digest: NotRequired[str]
    unsigned: NotRequired[list[str]]
    """The paths of the members that the signature does not cover."""
    content_digest: NotRequired[str]
    findings: NotRequired[list[str]]
    card: NotRequired[Card]
    keys: list[SignerKey]
    gateway_url: str
    """Where callers reach it."""


class AgentList(TypedDict):
    agents: list[AgentReport]


class CallerReport(TypedDict):
    uid: str
    project: str
    scopes: list[Scope]


class ClientReport(CallerReport):
    name: str
    logs_in_by: str
    problem: str | None
    """With the card that it is bound to."""
    groups: list[str]


class UserReport(CallerReport):
    name: str
    groups: list[str]


class IssuerReport(CallerReport):
    name: str
    url: str
    signs_in: bool
    """Whether people sign in through it."""
    groups: dict[str, str]
    """The Cedar group for each of its own."""


class CallerList(TypedDict):
    clients: list[ClientReport]
    users: list[UserReport]
    issuers: list[IssuerReport]


async def status(context: AdminContext, _: Arguments) -> GatewayStatus:
    admin, revision = context.admin, context.admin.in_force.revision
    return {
        "version": __version__,
        "url": admin.public_url,
        "started_at": timestamp(admin.started_at),
        "policy": {
            "revision": revision.id,
            "rules": len(revision.policy.rules),
            "clients": len(revision.clients),
            "files_in_force": await admin.in_force.files_are_applied(),
        },
        "agents": await agent_states(admin),
        "problems": await remote_problems(admin),
        "locks": len(admin.deny_list.locks),
        "clock": clock_status(clock.read()),
        "store": {
            "epoch": admin.store.epoch.number,
            "frames": admin.store.writer.sequence,
            "warnings": await store_warnings(admin),
            "problem": admin.store.failure,
            "key_index_ready": admin.store.keys.is_ready,
            "usage": usage_summary(admin),
            "disk": disk_report(admin),
        },
    }


async def agents(context: AdminContext, how: Freshness) -> AgentList:
    reports, url = await context.admin.upstreams.agent_registry.reports(refreshed=how.refresh), context.admin.public_url
    return {"agents": [cast(AgentReport, each | {"gateway_url": agent_url(url, each["name"])}) for each in reports]}


async def callers(context: AdminContext, _: Arguments) -> CallerList:
    revision, card_of = context.admin.in_force.revision, context.admin.upstreams.client_cards.card_of
    return {
        "clients": [
            {
                "name": name,
                "logs_in_by": client.auth_methods(0)[0],
                "problem": card_of(client).problem if client.card else None,
                **_caller(client.entry),
                "groups": client.entry.groups,
            }
            for name, client in revision.clients.items()
        ],
        "users": [{"name": name, **_caller(entry), "groups": entry.groups} for name, entry in revision.users.items()],
        "issuers": [
            {
                "name": name,
                "url": issuer.entry.url,
                "signs_in": issuer.entry.sign_in is not None,
                **_caller(issuer.entry),
                "groups": issuer.entry.groups,
            }
            for name, issuer in revision.issuers.items()
        ],
    }


def _caller(entry: CallerEntry) -> CallerReport:
    return {"uid": entry.uid, "project": entry.project, "scopes": entry.scopes}


async def agent_states(admin: Admin) -> list[AgentState]:
    return [
        {"name": each["name"], "state": each["state"], "problem": each.get("problem"), "warning": each["warning"]}
        for each in await admin.upstreams.agent_registry.reports()
    ]


async def remote_problems(admin: Admin) -> list[RemoteProblem]:
    return cast(list[RemoteProblem], await admin.upstreams.problems())


OPERATIONS = (
    AdminOperation(
        "GET", "status", READ_STATUS, Arguments, status, summary="Show the gateway's policy, agents and store"
    ),
    AdminOperation("GET", "agents", READ_TRUST, Freshness, agents, summary="List the agents and their cards"),
    AdminOperation("GET", "callers", READ_TRUST, Arguments, callers, summary="List the clients, users and issuers"),
)
