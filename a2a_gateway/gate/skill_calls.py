"""A use of one of the store's skills."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.agents import Agents
from a2a_gateway.gate.call import AlsoPermits, Inspected, Permit
from a2a_gateway.gate.catalog import Catalog
from a2a_gateway.gate.customs import inspected, note_findings, origin_of_caller
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.rights import CallersRights
from a2a_gateway.gate.tool_calls import Tools
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import Inspection, taints
from a2a_gateway.guard.origin import Origin, Trust
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import STORE
from a2a_gateway.search.indexes import Indexes
from a2a_gateway.skills import registry
from a2a_gateway.skills.catalog import read_input
from a2a_gateway.skills.retries import run_once
from a2a_gateway.skills.skill import Change, Invocation, Skill
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.publisher import Publisher


@dataclass(frozen=True)
class StoreAgent:
    store: Store
    audit: AuditLog
    limits: Limits
    publisher: Publisher
    agents: Agents
    tools: Tools
    indexes: Indexes


class SkillCall(Inspected):
    """One use of a skill, by whichever protocol."""

    streams = False

    def __init__(
        self, agent: StoreAgent, revision: Revision, principal: Principal, skill: Skill[Any], given: dict[str, Any]
    ) -> None:
        self._agent, self._revision, self._project, self._skill = agent, revision, principal.project, skill
        self._take(given)

    @property
    def content(self) -> object:
        return {"skill": self._skill.name, "input": self._given}

    async def inspect(self) -> Sequence[Finding]:
        """A secret is refused, where elsewhere it is redacted: the writer must know that it was not kept."""
        checks = self._revision.checks
        refuses_secrets = checks.secrets == "redact" or self._skill.REFUSES_SECRETS
        inspection = Inspection(self._revision.checks_blocking_secrets if refuses_secrets else checks)
        cleaned = await inspected(self._given, "request", lambda: inspection.value(self._given))
        if cleaned is not self._given:
            if _without(self._skill.CLEANABLE, cleaned) != _without(self._skill.CLEANABLE, self._given):
                message = "Only a value can be cleaned: a key or a name with hidden text would become another."
                raise Refusal(Reason.CONTENT_BLOCKED, message, cause="the guard would change a name")
            self._take(cleaned)
        self._findings = inspection.findings
        return self._findings

    async def check(self, also_permits: AlsoPermits) -> None:
        self._granted = list(filter(also_permits, self._skill.wishes(self._project, self._input)))

    async def run(self, permit: Permit, message_id: str) -> tuple[object, Origin]:
        agent, origin = self._agent, origin_of_caller(permit.principal, self._findings, permit.decision_id)
        catalog = Catalog(agent.agents, agent.tools, self._revision, permit.principal)
        call = Invocation(
            permit.principal,
            permit.decision_id,
            agent.store,
            permit.changes,
            agent.limits,
            self._revision.schemas,
            catalog,
            CallersRights(self._revision, permit.principal),
            self._revision.memories,
            agent.indexes,
            self._revision.checks,
            origin,
            self._granted,
        )
        result: object
        if isinstance(self._input, Change):
            result, first_decision = await run_once(call, self._skill, self._input, message_id, agent.audit)
            if first_decision:
                permit.details["retry_of"] = first_decision
        else:
            result = await self._skill.run(call, self._input)
        return await self._handing_over(result, call.handed, permit)

    def _take(self, given: dict[str, Any]) -> None:
        self._given, self._input = given, read_input(self._skill, given, self._agent.limits)
        self.demands = self._skill.demands(self._skill.action, self._project, self._input)

    async def _handing_over(self, result: object, handed: list[Origin], permit: Permit) -> tuple[object, Origin]:
        """The reply is labelled with the least trust of all that is in it."""
        inspection = Inspection(self._revision.checks)
        if any(origin.trust == "unlabelled" for origin in handed):
            result = await inspected(
                result, "reply", lambda: inspection.value(msgspec.json.decode(msgspec.json.encode(result)))
            )
        findings = (
            list({each.kind: each for origin in handed for each in origin.findings}.values()) + inspection.findings
        )
        trust: Trust = min((origin.trust for origin in handed), key=get_args(Trust).index, default="verified")
        note_findings(permit.details, findings)
        # What the registry shows was approved by an admin, and every client lists it before it does anything.
        is_registry = self._skill in (registry.SEARCH, registry.DESCRIBE)
        if not is_registry and (trust == "untrusted" or taints(findings, inspection.checks)):
            await self._agent.tools.taints.mark(permit.principal, f"agent:{STORE_AGENT}", permit.decision_id)
        # With those in its own input, or a writer would not know that its value was changed.
        return result, Origin(str(STORE), None, trust, (*findings, *self._findings), permit.decision_id)


def _without(names: frozenset[str], given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _without(names, member) for name, member in given.items() if name not in names}
    return [_without(names, each) for each in given] if isinstance(given, list) else given
