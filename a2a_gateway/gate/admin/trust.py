"""The gateway's status, its agents and its callers."""

from typing import Literal, NotRequired, TypedDict, cast

from a2a_gateway import __version__, clock
from a2a_gateway.cards.document import Card
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.config.callers import CallerEntry
from a2a_gateway.config.fields import Scope
from a2a_gateway.gate.admin.operation import Admin, Arguments, Errand, Freshness, Operation, Timestamp
from a2a_gateway.gate.admin.timekeeping import ClockStatus, clock_status
from a2a_gateway.gate.admin.usage import DiskReport, UsageSummary, disk_report, store_warnings, usage_summary
from a2a_gateway.policy.vocabulary import READ_STATUS, READ_TRUST
from a2a_gateway.text import timestamp
from a2a_gateway.upstream.standing import State


class AgentState(TypedDict):
    name: str
    state: State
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
    state: State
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


async def status(errand: Errand, _: Arguments) -> GatewayStatus:
    admin, revision = errand.admin, errand.admin.in_force.revision
    return {
        "version": __version__,
        "url": admin.public_url,
        "started_at": timestamp(admin.started_at),
        "policy": {
            "revision": revision.id,
            "rules": len(revision.policy.rules),
            "clients": len(revision.clients),
            "files_in_force": await admin.in_force.files_are_in_force(),
        },
        "agents": await agent_states(admin),
        "problems": await remote_problems(admin),
        "locks": len(admin.bans.locks),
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


async def agents(errand: Errand, how: Freshness) -> AgentList:
    reports, url = await errand.admin.remotes.directory.reports(refreshed=how.refresh), errand.admin.public_url
    return {"agents": [cast(AgentReport, each | {"gateway_url": agent_url(url, each["name"])}) for each in reports]}


async def callers(errand: Errand, _: Arguments) -> CallerList:
    revision, card_of = errand.admin.in_force.revision, errand.admin.remotes.client_cards.card_of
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
        for each in await admin.remotes.directory.reports()
    ]


async def remote_problems(admin: Admin) -> list[RemoteProblem]:
    return cast(list[RemoteProblem], await admin.remotes.problems())


OPERATIONS = (
    Operation("GET", "status", READ_STATUS, Arguments, status, summary="Show the gateway's policy, agents and store"),
    Operation("GET", "agents", READ_TRUST, Freshness, agents, summary="List the agents and their cards"),
    Operation("GET", "callers", READ_TRUST, Arguments, callers, summary="List the clients, users and issuers"),
)
