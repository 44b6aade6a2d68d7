"""The gateway's status, its agents and its policy."""

from typing import Any

from a2a_gateway import __version__
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.errors import ConfigError, Reason, Refusal
from a2a_gateway.gate.admin.operation import Admin, Arguments, Errand, Operation
from a2a_gateway.policy.vocabulary import APPLY_POLICY, READ_STATUS, READ_TRUST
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
        "agents": await _agent_states(admin),
        "problems": await admin.remotes.problems(),
        "locks": len(admin.bans.locks),
        "store": {
            "epoch": admin.store.epoch.number,
            "frames": admin.store.writer.sequence,
            "problem": admin.store.failure,
        },
    }


async def agents(errand: Errand, _: Arguments) -> object:
    reports, url = await errand.admin.remotes.directory.reports(), errand.admin.public_url
    return {"agents": [report | {"gateway_url": agent_url(url, report["name"])} for report in reports]}


async def apply_policy(errand: Errand, _: Arguments) -> object:
    earlier = errand.admin.in_force.revision
    try:
        revision = await errand.admin.in_force.apply(errand.principal, errand.permit.decision_id)
    except ConfigError as error:
        raise Refusal(
            Reason.INVALID_POLICY,
            f"The policy files have mistakes. Revision {earlier.id} stays in force.",
            cause="mistakes in " + ", ".join(sorted({problem.file for problem in error.problems})),
            problems=error.problems,
        ) from None
    return {
        "revision": revision.id,
        "changed": revision.id != earlier.id,
        "agents": await _agent_states(errand.admin),
        "problems": await errand.admin.remotes.problems(),
    }


async def _agent_states(admin: Admin) -> list[dict[str, Any]]:
    return [
        {key: report.get(key) for key in ("name", "state", "problem", "warning")}
        for report in await admin.remotes.directory.reports()
    ]


OPERATIONS = (
    Operation("GET", "status", READ_STATUS, Arguments, status),
    Operation("GET", "agents", READ_TRUST, Arguments, agents),
    Operation("POST", "policy/apply", APPLY_POLICY, Arguments, apply_policy),
)
