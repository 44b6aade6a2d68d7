"""What admins can ask of a running gateway."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from a2a_gateway import __version__
from a2a_gateway.audit import reading
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.errors import ConfigError, Reason, Refusal
from a2a_gateway.gate.call import Permit
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import APPLY_POLICY, GATEWAY, READ_AUDIT, READ_STATUS, READ_TRUST, Action, Demand
from a2a_gateway.store.store import Store
from a2a_gateway.text import timestamp
from a2a_gateway.upstream.directory import Directory


class AdminCall:
    streams = False

    def __init__(self, action: Action, run: Callable[[Permit], Awaitable[object]], content: object = None) -> None:
        self.demands = [Demand(action, GATEWAY)]
        self.content = content
        self._run = run

    async def check(self) -> None:
        pass

    async def perform(self, permit: Permit) -> object:
        return await self._run(permit)


@dataclass(frozen=True)
class Admin:
    """Each method makes a call for the gate to decide on. Nothing runs before it has."""

    public_url: str
    in_force: InForce
    directory: Directory
    audit: AuditLog
    store: Store
    started_at: float = field(default_factory=time.time)

    def status(self) -> AdminCall:
        async def run(_: Permit) -> object:
            revision = self.in_force.revision
            return {
                "version": __version__,
                "url": self.public_url,
                "started_at": timestamp(self.started_at),
                "policy": {
                    "revision": revision.id,
                    "rules": len(revision.policy.rules),
                    "clients": len(revision.clients),
                    "files_in_force": await self.in_force.files_are_in_force(),
                },
                "agents": await self._agent_states(),
                "store": {
                    "epoch": self.store.epoch.number,
                    "frames": self.store.sequence,
                    "problem": self.store.failure,
                },
            }

        return AdminCall(READ_STATUS, run)

    def agents(self) -> AdminCall:
        async def run(_: Permit) -> object:
            reports = await self.directory.reports()
            return {"agents": [each | {"gateway_url": agent_url(self.public_url, each["name"])} for each in reports]}

        return AdminCall(READ_TRUST, run)

    def apply_policy(self, admin: Principal) -> AdminCall:
        async def run(permit: Permit) -> object:
            earlier = self.in_force.revision
            try:
                revision = await self.in_force.apply(admin, permit.decision_id)
            except ConfigError as error:
                raise Refusal(
                    Reason.INVALID_POLICY,
                    f"The policy files have mistakes. Revision {earlier.id} stays in force.",
                    cause="mistakes in " + ", ".join(sorted({problem.file for problem in error.problems})),
                    problems=error.problems,
                ) from None
            return {"revision": revision.id, "changed": revision.id != earlier.id, "agents": await self._agent_states()}

        return AdminCall(APPLY_POLICY, run)

    def audit_tail(self, count: int) -> AdminCall:
        async def run(permit: Permit) -> object:
            await self.audit.write_summary()
            return {"records": await reading.tail(self.store, count, leave_out=permit.decision_id)}

        return AdminCall(READ_AUDIT, run)

    async def _agent_states(self) -> list[dict[str, Any]]:
        return [
            {key: report.get(key) for key in ("name", "state", "problem")} for report in await self.directory.reports()
        ]
