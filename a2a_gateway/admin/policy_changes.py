"""A draft's way into force: compared, run in shadow, applied."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypedDict

import msgspec

from a2a_gateway._lib.offload import run_throttled
from a2a_gateway._lib.text import timestamp
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.admin.status import AgentState, RemoteProblem, agent_states, remote_problems
from a2a_gateway.admin.timed_analysis import AnalysisArguments, run_analysis
from a2a_gateway.analysis.comparison import Comparison, compare
from a2a_gateway.analysis.decision_summary import Outcome
from a2a_gateway.analysis.policy_tests import run_tests
from a2a_gateway.analysis.progress import AnalysisProgress
from a2a_gateway.analysis.recorded_calls import REACHED_POLICY
from a2a_gateway.analysis.rule_warnings import warnings_of
from a2a_gateway.audit.queries import record_field
from a2a_gateway.audit.reader import AuditReader
from a2a_gateway.audit.records import Record
from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import ConfigError, Problem, Reason, Refusal
from a2a_gateway.policy.vocabulary import APPLY_POLICY, READ_AUDIT, READ_TRUST
from a2a_gateway.revision.build import build_revision
from a2a_gateway.revision.revision import Revision

_MOST_LISTED = 50


class Draft(Arguments, kw_only=True):
    files: PolicyFiles | None = None
    """Each file's text by its path in a home. Default: the gateway's own files as they are now."""


class Trial(AnalysisArguments, kw_only=True):
    """The arguments of a comparison between a draft and the policy in force."""

    files: PolicyFiles | None = None
    """Each file's text by its path in a home. Default: the gateway's own files as they are now."""
    replay: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 10_000
    """How many of the newest recorded calls to ask the draft about."""


class Expected(Arguments, kw_only=True):
    revision: str | None = None
    """Apply the files only if they are this revision."""
    staged: bool = False
    """Apply what a command has written to policy/.staged.json, and not the files."""


class Disagreement(msgspec.Struct):
    """Calls that are alike. The id and time are the newest one's."""

    principal: str
    action: str
    resource: str
    in_force: Outcome
    would: Outcome
    count: int
    id: str
    time: Timestamp


class ShadowReport(msgspec.Struct):
    draft: str | None = None
    """None if no draft runs in shadow."""
    since: Timestamp | None = None
    decisions: int = 0
    disagreed: int = 0
    disagreements: list[Disagreement] = []


class StoppedShadow(TypedDict):
    draft: str


class AppliedPolicy(TypedDict):
    revision: str
    changed: bool
    """False if that revision was in force already."""
    agents: list[AgentState]
    problems: list[RemoteProblem]
    warnings: list[Problem]


async def draft_of(context: AdminContext, draft: Draft | Trial) -> Revision:
    if draft.files is not None and TRUST_FILE not in draft.files:
        raise Refusal(Reason.INVALID_PARAMS, f"The files lack {TRUST_FILE}.")
    with _mistakes(context):
        files = draft.files or await context.admin.in_force.read_files()
        return await run_throttled(lambda: build_revision(files))


@contextmanager
def _mistakes(context: AdminContext) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise Refusal(
            Reason.INVALID_POLICY,
            f"The policy files have mistakes. Revision {context.admin.in_force.revision.id} stays in force.",
            cause="mistakes in " + ", ".join(sorted({problem.file for problem in error.problems}))[:500],
            problems=error.problems,
        ) from None


async def apply(context: AdminContext, expected: Expected) -> AppliedPolicy:
    earlier = context.admin.in_force.revision
    with _mistakes(context):
        revision = await context.admin.in_force.apply(
            context.principal, context.permit.decision_id, expected.revision, staged=expected.staged
        )
    return {
        "revision": revision.id,
        "changed": revision.id != earlier.id,
        "agents": await agent_states(context.admin),
        "problems": await remote_problems(context.admin),
        "warnings": await asyncio.to_thread(_warnings_and_lapsed_tests, revision),
    }


def _warnings_and_lapsed_tests(revision: Revision) -> list[Problem]:
    return warnings_of(revision) + [each.as_problem() for each in run_tests(revision) if each.failure]


async def diff(context: AdminContext, trial: Trial) -> Comparison:
    base, draft = context.admin.in_force.revision, await draft_of(context, trial)
    chosen, own = f"{REACHED_POLICY} AND id != ?", [context.permit.decision_id]
    leaves = await context.read_audit(lambda source: [row.leaf for row in source.newest(chosen, own, trial.replay)])
    locked = context.admin.deny_list.locked_names

    def work(progress: AnalysisProgress) -> Comparison:
        records = (msgspec.json.decode(leaf, type=Record) for leaf in progress.through(leaves, "recorded decisions"))
        return compare(base, draft, records, locked, progress)

    return await run_analysis(context, trial, work)


async def start_shadow(context: AdminContext, wanted: Draft) -> ShadowReport:
    draft, admin = await draft_of(context, wanted), context.admin
    async with admin.deny_list.changing:
        if draft.id == admin.in_force.revision.id:
            raise Refusal(Reason.INVALID_PARAMS, "That draft is the revision in force, so it could never disagree.")
        await admin.audit.write(context.event("StartShadow", draft=draft.id), admitted=True)
        trial = await asyncio.to_thread(admin.in_force.shadow.begin, draft)
    return ShadowReport(draft.id, timestamp(trial.since))


async def stop_shadow(context: AdminContext, _: Arguments) -> StoppedShadow:
    admin = context.admin
    async with admin.deny_list.changing:
        if (trial := admin.in_force.shadow.trial) is None:
            raise Refusal(Reason.NOT_FOUND, "No draft runs in shadow.")
        await admin.audit.write(context.event("StopShadow", draft=trial.draft.id), admitted=True)
        admin.in_force.shadow.end()
    return {"draft": trial.draft.id}


async def shadow(context: AdminContext, _: Arguments) -> ShadowReport:
    if (trial := context.admin.in_force.shadow.trial) is None:
        return ShadowReport()
    return await context.read_audit(lambda source: _tally(source, trial.draft.id, timestamp(trial.since)))


def _tally(source: AuditReader, draft: str, since: str) -> ShadowReport:
    source.skip_archives_before(since)
    asked, dissents = (
        f"time >= ? AND {REACHED_POLICY} AND action != 'IssueToken'",
        f"{record_field('shadow.draft')} = ?",
    )
    report = ShadowReport(draft, since)
    for decisions, disagreed in source.grouped(f"count(*), count(*) FILTER ({dissents})", asked, [draft, since]):
        report.decisions += decisions
        report.disagreed += disagreed
    call = ", ".join(record_field(f"shadow.{name}") for name in ("action", "resource", "in_force", "would"))
    columns, most = f"principal, {call}, count(*), arg_max(id, position), max(time)", f"6 DESC LIMIT {_MOST_LISTED}"
    found = source.grouped(columns, f"{asked} AND {dissents}", [since, draft], most)
    report.disagreements = sorted((Disagreement(*each) for each in found), key=lambda each: -each.count)[:_MOST_LISTED]
    return report


OPERATIONS = (
    AdminOperation(
        "POST", "policy/apply", APPLY_POLICY, Expected, apply, summary="Put the home's policy files in force"
    ),
    AdminOperation(
        "POST",
        "policy/diff",
        READ_AUDIT,
        Trial,
        diff,
        (READ_TRUST,),
        takes_files=True,
        summary="Show what a draft would change",
    ),
    AdminOperation(
        "GET", "policy/shadow", READ_AUDIT, Arguments, shadow, summary="Show where the draft in shadow has disagreed"
    ),
    AdminOperation(
        "POST",
        "policy/shadow/start",
        APPLY_POLICY,
        Draft,
        start_shadow,
        takes_files=True,
        summary="Run a draft in shadow",
    ),
    AdminOperation(
        "POST", "policy/shadow/stop", APPLY_POLICY, Arguments, stop_shadow, summary="Stop the draft in shadow"
    ),
)
