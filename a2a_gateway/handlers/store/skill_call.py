"""A use of one of the store's skills."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.call import AlsoPermits, CallContext, InspectedCall, StoringCall
from a2a_gateway.gate.content_inspection import blocked_refusal, note_findings, origin_of_caller, run_guard
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection, taints
from a2a_gateway.guard.origin import OriginLabel, TrustLevel
from a2a_gateway.handlers.a2a.handler import AgentHandler
from a2a_gateway.handlers.mcp.tool_call import ToolHandler
from a2a_gateway.handlers.store.catalog import CallerCatalog
from a2a_gateway.handlers.store.permissions import CallerPermissions
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import STORE
from a2a_gateway.revision.revision import Revision
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills import leases, tool_search
from a2a_gateway.skills.catalog import is_deletion, read_input
from a2a_gateway.skills.idempotency import run_once
from a2a_gateway.skills.record_writes import CommitRecordsInput, PutRecordInput
from a2a_gateway.skills.skill import Skill, SkillContext, WriteSkillInput
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher


@dataclass(frozen=True)
class StoreHandler:
    store: Store
    audit: AuditLog
    limits: Limits
    publisher: CardPublisher
    agents: AgentHandler
    tools: ToolHandler
    indexes: SearchIndexes


class SkillCall(InspectedCall, StoringCall):
    """One use of a skill, by whichever protocol."""

    streams = False

    def __init__(
        self, agent: StoreHandler, revision: Revision, principal: Principal, skill: Skill[Any], given: dict[str, Any]
    ) -> None:
        self._agent, self._revision, self._project, self._skill = agent, revision, principal.project, skill
        self._given, self._input = given, read_input(skill, given, agent.limits)
        self.access_requests = skill.access_requests(skill.action, self._project, self._input)
        if is_deletion(skill, self._input):
            self.effect = "deletes"
        elif (
            isinstance(self._input, WriteSkillInput) and skill is not leases.RENEW
        ):  # A late renewal would lose the lease.
            self.effect = "stores"
        self.is_read_only = not isinstance(self._input, WriteSkillInput)

    @property
    def content(self) -> object:
        return {"skill": self._skill.name, "input": self._given}

    async def inspect(self) -> Sequence[Finding]:
        self._findings: list[Finding] = []
        await run_guard(self._given, "request", self._inspect_input)
        return self._findings

    def _inspect_input(self) -> None:
        """A record's value is held to its collection's checks, and all else to those of `[guard]`."""
        revision, rest = self._revision, self._given
        writes = {"": rest} if isinstance(self._input, PutRecordInput) else {}
        if isinstance(self._input, PutRecordInput):
            rest = rest | {"value": None}
        if isinstance(self._input, CommitRecordsInput):
            writes = {f"/writes/{number}": write for number, write in enumerate(rest["writes"])}
            rest = rest | {"writes": [write | {"value": None} for write in writes.values()]}
        self._inspect(rest, "", revision.checks_blocking_secrets if self._skill.REFUSES_SECRETS else revision.checks)
        for where, write in writes.items():
            names = [f"{project}/{write['collection']}" for project in (self._project, "*")]
            name = next((each for each in names if each in revision.collection_checks), names[0])
            checks = revision.collection_checks.get(name, revision.checks)
            self._inspect(write.get("value"), f"{where}/value", checks, f"collections.{quoted(name, 300)}.guard")

    def _inspect(self, content: object, where: str, checks: Checks, table: str = "guard") -> None:
        inspection = ContentInspection.of_request(checks, self._agent.tools.marker_tag)
        inspection.findings = self._findings
        try:
            inspection.whole(content, where)
        except Blocked as blocked:
            is_final = self._skill.REFUSES_SECRETS and blocked.finding.check == "secrets"
            raise blocked_refusal(blocked, "request", None if is_final else table) from None

    async def check(self, also_permits: AlsoPermits) -> None:
        self._granted = list(filter(also_permits, self._skill.optional_requests(self._project, self._input)))

    async def run(self, context: CallContext, message_id: str) -> tuple[object, OriginLabel]:
        agent, origin = self._agent, origin_of_caller(context.principal, self._findings, context.decision_id)
        catalog = CallerCatalog(agent.agents, agent.tools, self._revision, context.principal)
        call = SkillContext(
            context.principal,
            context.decision_id,
            agent.store,
            context.changes,
            agent.limits,
            self._revision.schemas,
            catalog,
            CallerPermissions(self._revision, context.principal),
            self._revision.memories,
            agent.indexes,
            self._revision.checks,
            origin,
            self._granted,
        )
        result: object
        if isinstance(self._input, WriteSkillInput):
            result, first_decision = await run_once(call, self._skill, self._input, message_id, agent.audit)
            if first_decision:
                context.details["retry_of"] = first_decision
        else:
            result = await self._skill.run(call, self._input)
        return await self._handing_over(result, call.output_origins, context)

    async def _handing_over(
        self, result: object, output_origins: list[OriginLabel], context: CallContext
    ) -> tuple[object, OriginLabel]:
        """The reply is labelled with the least trust of all that is in it."""
        inspection = ContentInspection.of_reply(self._revision.checks, self._agent.tools.marker_tag)
        if any(origin.trust == "unlabelled" for origin in output_origins):
            result = await run_guard(
                result, "reply", lambda: _checked_records(inspection, msgspec.json.decode(msgspec.json.encode(result)))
            )
        findings = (
            list({each.kind: each for origin in output_origins for each in origin.findings}.values())
            + inspection.findings
        )
        trust: TrustLevel = min(
            (origin.trust for origin in output_origins), key=get_args(TrustLevel).index, default="verified"
        )
        note_findings(context.details, findings)
        # What the registry shows was approved by an admin, and every client lists it before it does anything.
        is_registry = self._skill in (tool_search.SEARCH, tool_search.DESCRIBE)
        if not is_registry and (trust == "untrusted" or taints(findings, inspection.checks)):
            await self._agent.tools.taints.mark(context.principal, f"agent:{STORE_AGENT}", context.decision_id)
        # With those in its own input, so that a writer learns what was flagged.
        return result, OriginLabel(str(STORE), None, trust, (*findings, *self._findings), context.decision_id)


def _checked_records(inspection: ContentInspection, result: Any, where: str = "") -> Any:
    """Records from before there was a guard are inspected as they are read. Each member is whole or withheld."""
    if isinstance(result, list):
        return [_checked_records(inspection, each, f"{where}/{number}") for number, each in enumerate(result)]
    if not isinstance(result, dict):
        return result
    if "provenance" not in result:
        return {name: _checked_records(inspection, each, f"{where}/{name}") for name, each in result.items()}
    return inspection.members(result, where) if result["provenance"]["origin"]["trust"] == "unlabelled" else result
