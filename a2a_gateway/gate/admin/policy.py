"""Questions about the revision in force."""

import asyncio
from functools import partial
from typing import TypedDict

import msgspec

from a2a_gateway.audit import reading
from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.errors import Problem, Reason, Refusal
from a2a_gateway.gate.admin.analyses import AnalysisArguments, run_analysis
from a2a_gateway.gate.admin.audit import Entry
from a2a_gateway.gate.admin.drafts import Draft, draft_of
from a2a_gateway.gate.admin.history import revision_then
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.gate.analysis import rights
from a2a_gateway.gate.analysis.access import AccessReport
from a2a_gateway.gate.analysis.answers import Answer, RuleReport, answer
from a2a_gateway.gate.analysis.cases import CaseResult, run_cases
from a2a_gateway.gate.analysis.explanation import Explanation, explain
from a2a_gateway.gate.analysis.question import Question
from a2a_gateway.gate.analysis.warnings import warnings_of
from a2a_gateway.policy.vocabulary import READ_AUDIT, READ_TRUST
from a2a_gateway.text import quoted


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


class ExplainedDecision(Explanation):
    record: Entry


async def rules(errand: Errand, _: Arguments) -> Rules:
    revision, is_current = errand.admin.in_force.revision, await errand.admin.in_force.files_are_in_force()
    return await asyncio.to_thread(
        lambda: Rules(
            revision.id, is_current, list(map(RuleReport.of, revision.policy.outlines.values())), warnings_of(revision)
        )
    )


async def files(errand: Errand, _: Arguments) -> FilesInForce:
    revision = errand.admin.in_force.revision
    return {"revision": revision.id, "files": revision.files}


async def tests(errand: Errand, _: Arguments) -> CaseResults:
    revision = errand.admin.in_force.revision
    return {"revision": revision.id, "tests": await asyncio.to_thread(run_cases, revision)}


async def what_if(errand: Errand, question: Question) -> Answer:
    return await asyncio.to_thread(answer, errand.admin.in_force.revision, question)


async def explain_decision(errand: Errand, wanted: Decision) -> ExplainedDecision:
    entry = await errand.read_audit(lambda source: reading.show(source, wanted.id))
    if entry is None:
        message = (
            f"There is no decision {quoted(wanted.id)}. Anonymous requests beyond a few a minute are only counted."
        )
        raise Refusal(Reason.NOT_FOUND, message)
    asked = errand.admin.in_force.revision if wanted.files is None else await draft_of(errand, wanted)
    explanation = await asyncio.to_thread(explain, entry, await revision_then(errand, entry.get("revision")), asked)
    return ExplainedDecision(**msgspec.structs.asdict(explanation))


async def who_can(errand: Errand, wanted: Resource) -> AccessReport:
    work = partial(rights.who_can, errand.admin.in_force.revision, wanted.resource, wanted.action)
    return await run_analysis(errand, wanted, work)


async def what_can(errand: Errand, wanted: Caller) -> AccessReport:
    return await run_analysis(
        errand, wanted, partial(rights.what_can, errand.admin.in_force.revision, wanted.principal)
    )


OPERATIONS = (
    Operation("GET", "policy", READ_TRUST, Arguments, rules, summary="List the rules in force"),
    Operation("GET", "policy/files", READ_TRUST, Arguments, files, summary="Show the files of the revision in force"),
    Operation("GET", "policy/tests", READ_TRUST, Arguments, tests, summary="Run the tests of the policy in force"),
    Operation("POST", "policy/what-if", READ_TRUST, Question, what_if, summary="Ask what policy would make of a call"),
    Operation(
        "POST",
        "policy/explain",
        READ_AUDIT,
        Decision,
        explain_decision,
        (READ_TRUST,),
        takes_files=True,
        summary="Explain why a recorded call went as it did",
    ),
    Operation("GET", "policy/who-can", READ_TRUST, Resource, who_can, summary="List who may use a resource"),
    Operation("GET", "policy/what-can", READ_TRUST, Caller, what_can, summary="List what a caller may do"),
)
