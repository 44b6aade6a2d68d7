"""A call of one of the store's skills, by either protocol."""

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
from a2a_gateway.guard.origin_label import OriginLabel, TrustLevel
from a2a_gateway.guard.prefilter import text_of
from a2a_gateway.handlers.store.caller_catalog import CatalogFactory
from a2a_gateway.handlers.store.permissions import CallerPermissions
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import STORE
from a2a_gateway.revision.revision import Revision
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills import leases, tool_search
from a2a_gateway.skills.catalog import is_deletion, read_input
from a2a_gateway.skills.idempotency import run_once
from a2a_gateway.skills.records.writes import CommitRecordsInput, PutRecordInput
from a2a_gateway.skills.skill import Skill, SkillContext, WriteSkillInput
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.store.store import Store


@dataclass(frozen=True)
class SkillRunner:
    """The skill runner gives a permitted skill the store's parts, runs it, and labels its result."""

    _store: Store
    _audit: AuditLog
    _indexes: SearchIndexes
    _new_catalog: CatalogFactory
    _taints: TaintTracker
    _limits: Limits
    _marker_tag: str

    def parse(self, skill: Skill[Any], given: dict[str, Any]) -> Any:
        """Return the skill's typed input. Raises Refusal."""
        return read_input(skill, given, self._limits)

    def request_inspection(self, checks: Checks) -> ContentInspection:
        return ContentInspection.of_request(checks, self._marker_tag)

    async def run(self, call: "SkillCall", context: CallContext, message_id: str) -> tuple[object, OriginLabel]:
        """Return the skill's result and its label. A write that is sent again gets its first result."""
        revision, principal = call.revision, context.principal
        skill_context = SkillContext(
            principal,
            context.decision_id,
            self._store,
            context.changes,
            self._limits,
            revision.schemas,
            self._new_catalog(revision, principal),
            CallerPermissions(revision, principal),
            revision.memories,
            self._indexes,
            revision.checks,
            origin_of_caller(principal, call.findings, context.decision_id),
            call.granted,
            call.hides_confidential,
        )
        result: object
        if isinstance(call.input, WriteSkillInput):
            result, first_decision = await run_once(skill_context, call.skill, call.input, message_id, self._audit)
            if first_decision:
                context.details["retry_of"] = first_decision
        else:
            result = await call.skill.run(skill_context, call.input)
        if origins := skill_context.output_origins:
            return await self._label(call, result, origins, context)
        return result, _origin_of_result(call, "verified", (), context)

    async def _label(
        self, call: "SkillCall", result: object, origins: list[OriginLabel], context: CallContext
    ) -> tuple[object, OriginLabel]:
        """Label the result with the lowest trust of anything in it, and taint the caller if that is due."""
        inspection = ContentInspection.of_reply(call.revision.checks, self._marker_tag)
        if any(origin.trust == "unlabelled" for origin in origins):
            result = await run_guard(
                result, "reply", lambda: _checked_records(inspection, msgspec.json.decode(msgspec.json.encode(result)))
            )
        findings = [*{each.kind: each for origin in origins for each in origin.findings}.values(), *inspection.findings]
        trust: TrustLevel = min((each.trust for each in origins), key=get_args(TrustLevel).index)
        note_findings(context.details, findings)
        # An admin approved what the registry shows, and every client lists it before it does anything.
        is_registry = call.skill in (tool_search.search, tool_search.describe)
        if not is_registry and (trust == "untrusted" or taints(findings, inspection.checks)):
            await self._taints.mark(context.principal, f"agent:{STORE_AGENT}", context.decision_id)
        return result, _origin_of_result(call, trust, findings, context)


def _origin_of_result(
    call: "SkillCall", trust: TrustLevel, findings: Sequence[Finding], context: CallContext
) -> OriginLabel:
    """Return a result's label. It includes the input's findings, so that a writer learns what was flagged."""
    return OriginLabel(str(STORE), None, trust, (*findings, *call.findings), context.decision_id)


class SkillCall(InspectedCall, StoringCall):
    """One use of a store skill. A subclass for each protocol runs it and shapes the response."""

    streams = False
    hides_confidential = False

    def __init__(
        self, runner: SkillRunner, revision: Revision, principal: Principal, skill: Skill[Any], given: dict[str, Any]
    ) -> None:
        self._runner, self.revision, self._project, self.skill = runner, revision, principal.project, skill
        self._given, self.input = given, runner.parse(skill, given)
        self.content = {"skill": skill.name, "input": given}
        self.access_requests = skill.access_requests(skill.action, self._project, self.input)
        self.is_read_only = not isinstance(self.input, WriteSkillInput)
        if is_deletion(skill, self.input):
            self.effect = "deletes"
        elif not self.is_read_only and skill is not leases.renew:  # A delayed renewal would lose the lease.
            self.effect = "stores"

    async def inspect(self) -> Sequence[Finding]:
        self.findings: list[Finding] = []
        await run_guard(self._given, "request", self._inspect_input)
        return self.findings

    def _inspect_input(self) -> None:
        """Inspect each record's value with its collection's checks, and the rest with those of `[guard]`."""
        revision, rest = self.revision, self._given
        if self._runner.request_inspection(revision.checks).is_plain(text_of(rest)):  # Then no checks find anything.
            return
        writes: dict[str, dict[str, Any]] = {}
        if isinstance(self.input, PutRecordInput):
            writes, rest = {"": rest}, rest | {"value": None}
        if isinstance(self.input, CommitRecordsInput):
            writes = {f"/writes/{number}": write for number, write in enumerate(rest["writes"])}
            rest = rest | {"writes": [write | {"value": None} for write in writes.values()]}
        self._inspect(rest, "", revision.checks_blocking_secrets if self.skill.refuses_secrets else revision.checks)
        for where, write in writes.items():
            names = [f"{project}/{write['collection']}" for project in (self._project, "*")]
            name = next((each for each in names if each in revision.collection_checks), names[0])
            checks = revision.collection_checks.get(name, revision.checks)
            self._inspect(write.get("value"), f"{where}/value", checks, f"collections.{quoted(name, 300)}.guard")

    def _inspect(self, content: object, where: str, checks: Checks, table: str = "guard") -> None:
        inspection = self._runner.request_inspection(checks)
        inspection.findings = self.findings
        try:
            inspection.check_json(content, where)
        except Blocked as blocked:
            is_final = self.skill.refuses_secrets and blocked.finding.check == "secrets"
            raise blocked_refusal(blocked, "request", None if is_final else table) from None

    async def check(self, also_permits: AlsoPermits) -> None:
        self.granted = list(filter(also_permits, self.skill.optional_requests(self._project, self.input)))


def _checked_records(inspection: ContentInspection, result: Any, where: str = "") -> Any:
    """Inspect records that were stored without a label, as they are read. Each member is whole or withheld."""
    if isinstance(result, list):
        return [_checked_records(inspection, each, f"{where}/{number}") for number, each in enumerate(result)]
    if not isinstance(result, dict):
        return result
    if "provenance" not in result:
        return {name: _checked_records(inspection, each, f"{where}/{name}") for name, each in result.items()}
    return (
        inspection.check_members(result, where) if result["provenance"]["origin"]["trust"] == "unlabelled" else result
    )
