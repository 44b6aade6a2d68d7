"""The gateway's status, its agents and its callers."""

from typing import Any

from a2a_gateway import __version__
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.gate.admin.operation import Admin, Arguments, Errand, Freshness, Operation
from a2a_gateway.policy.vocabulary import READ_STATUS, READ_TRUST
from a2a_gateway.text import timestamp


async def status(errand: Errand, _: Arguments) -> object:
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
        "problems": await admin.remotes.problems(),
        "locks": len(admin.bans.locks),
        "store": {
            "epoch": admin.store.epoch.number,
            "frames": admin.store.writer.sequence,
            "problem": admin.store.failure,
        },
    }


async def agents(errand: Errand, how: Freshness) -> object:
    reports, url = await errand.admin.remotes.directory.reports(refreshed=how.refresh), errand.admin.public_url
    return {"agents": [report | {"gateway_url": agent_url(url, report["name"])} for report in reports]}


async def callers(errand: Errand, _: Arguments) -> object:
    revision, shown = errand.admin.in_force.revision, {"uid", "groups", "project", "scopes"}
    card_of = errand.admin.remotes.client_cards.card_of
    return {
        "clients": [
            {"name": name, "logs_in_by": client.auth_methods(0)[0]}
            | {"problem": card_of(client).problem if client.card else None}
            | client.entry.model_dump(include=shown)
            for name, client in revision.clients.items()
        ],
        "users": [{"name": name} | entry.model_dump(include=shown) for name, entry in revision.users.items()],
        "issuers": [
            {"name": name, "url": issuer.entry.url, "signs_in": issuer.entry.sign_in is not None}
            | issuer.entry.model_dump(include=shown)
            for name, issuer in revision.issuers.items()
        ],
    }


async def agent_states(admin: Admin) -> list[dict[str, Any]]:
    return [
        {key: report.get(key) for key in ("name", "state", "problem", "warning")}
        for report in await admin.remotes.directory.reports()
    ]


OPERATIONS = (
    Operation("GET", "status", READ_STATUS, Arguments, status),
    Operation("GET", "agents", READ_TRUST, Freshness, agents),
    Operation("GET", "callers", READ_TRUST, Arguments, callers),
)
