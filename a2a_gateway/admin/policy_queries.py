"""Questions about the revision in force."""

import asyncio
from functools import partial
from typing import TypedDict

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.admin.audit import Entry
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments
from a2a_gateway.admin.policy_changes import Draft, draft_of
from a2a_gateway.admin.policy_history import revision_then
from a2a_gateway.admin.timed_analysis import AnalysisArguments, run_analysis
from a2a_gateway.analysis import permissions
from a2a_gateway.analysis.access_report import AccessReport
from a2a_gateway.analysis.explanation import DecisionExplanation, explain
from a2a_gateway.analysis.policy_tests import CaseResult, run_tests
from a2a_gateway.analysis.question import Question
from a2a_gateway.analysis.rule_warnings import warnings_of
from a2a_gateway.analysis.what_if import Answer, RuleReport, answer
from a2a_gateway.audit import queries
from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.errors import Problem, Reason, Refusal
from a2a_gateway.policy.vocabulary import READ_AUDIT, READ_TRUST


class Rules(msgspec.Struct):
    revision: str
    files_in_force: bool
    rules: list[RuleReport]
    warnings: list[Problem]


class Decision(Draft, kw_only=True):
    """With `files`, it is those that are asked the same question, and not the revision in force."""

    id: str
    """The call's Decision-Id."""


class Resource(AnalysisArguments, kw_only=True):
    """The arguments of a question about who can use a resource."""

    resource: str = ""
    """The store, or a tool server, stands for all that is in it."""
    action: str | None = None
    """Default: every action."""


class Caller(AnalysisArguments, kw_only=True):
    """The arguments of a question about what a caller can do."""

    principal: str
    """A client, a user, a group or `anonymous`."""


class CaseResults(TypedDict):
    revision: str
    tests: list[CaseResult]


class FilesInForce(TypedDict):
    """The revision in force, with each file's text by its path in a home."""

    revision: str
    files: PolicyFiles


class ExplainedDecision(DecisionExplanation):
    record: Entry


async def rules(context: AdminContext, _: Arguments) -> Rules:
    revision, is_current = context.admin.in_force.revision, await context.admin.in_force.files_are_applied()
    return await asyncio.to_thread(
        lambda: Rules(
            revision.id, is_current, list(map(RuleReport.of, revision.policy.outlines.values())), warnings_of(revision)
        )
    )


async def files(context: AdminContext, _: Arguments) -> FilesInForce:
    revision = context.admin.in_force.revision
    return {"revision": revision.id, "files": revision.files}


async def tests(context: AdminContext, _: Arguments) -> CaseResults:
    revision = context.admin.in_force.revision
    return {"revision": revision.id, "tests": await asyncio.to_thread(run_tests, revision)}


async def what_if(context: AdminContext, question: Question) -> Answer:
    return await asyncio.to_thread(answer, context.admin.in_force.revision, question)


async def explain_decision(context: AdminContext, wanted: Decision) -> ExplainedDecision:
    entry = await context.read_audit(lambda source: queries.show(source, wanted.id))
    if entry is None:
        message = (
            f"There is no decision {quoted(wanted.id)}. Anonymous requests beyond a few a minute are only counted."
        )
        raise Refusal(Reason.NOT_FOUND, message)
    asked = context.admin.in_force.revision if wanted.files is None else await draft_of(context, wanted)
    explanation = await asyncio.to_thread(explain, entry, await revision_then(context, entry.get("revision")), asked)
    return ExplainedDecision(**msgspec.structs.asdict(explanation))


async def who_can(context: AdminContext, wanted: Resource) -> AccessReport:
    work = partial(permissions.who_can, context.admin.in_force.revision, wanted.resource, wanted.action)
    return await run_analysis(context, wanted, work)


async def what_can(context: AdminContext, wanted: Caller) -> AccessReport:
    return await run_analysis(
        context, wanted, partial(permissions.what_can, context.admin.in_force.revision, wanted.principal)
    )


OPERATIONS = (
    AdminOperation("GET", "policy", READ_TRUST, Arguments, rules, summary="List the rules in force"),
    AdminOperation(
        "GET", "policy/files", READ_TRUST, Arguments, files, summary="Show the files of the revision in force"
    ),
    AdminOperation("GET", "policy/tests", READ_TRUST, Arguments, tests, summary="Run the tests of the policy in force"),
    AdminOperation(
        "POST", "policy/what-if", READ_TRUST, Question, what_if, summary="Ask what policy would make of a call"
    ),
    AdminOperation(
        "POST",
        "policy/explain",
        READ_AUDIT,
        Decision,
        explain_decision,
        (READ_TRUST,),
        takes_files=True,
        summary="Explain why a recorded call went as it did",
    ),
    AdminOperation("GET", "policy/who-can", READ_TRUST, Resource, who_can, summary="List who may use a resource"),
    AdminOperation("GET", "policy/what-can", READ_TRUST, Caller, what_can, summary="List what a caller may do"),
)
