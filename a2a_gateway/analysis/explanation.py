"""The explanation behind `policy explain`: why a recorded call was allowed, was refused or failed."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from a2a_gateway.analysis.decision_summary import FROM_BEST_TO_WORST
from a2a_gateway.analysis.entity_names import ACTIONS_BY_NAME, PolicyQueryError
from a2a_gateway.analysis.recorded_calls import decide_all, lacks_its_groups, questions_of, reads_time
from a2a_gateway.analysis.what_if import Answer, RuleReport, UnknownArgumentsError, answer, reports_of
from a2a_gateway.analysis.what_if_question import Question
from a2a_gateway.audit.records import Record
from a2a_gateway.errors import Reason
from a2a_gateway.revision.revision import Revision

STAGES = {
    "authenticate": "the caller's credential, locks and revocations",
    "limit": "the caller's rate and open calls",
    "inspect": "the request's shape, size and content",
    "authorize": "scopes and policy",
    "check": "what policy cannot see, such as whose task it is and whether the agent has a route",
    "perform": "the call itself, and its reply",
}
"""What each stage of the gate checks, in order."""
_NEXT_COMMANDS = {
    Reason.LOCKED: "lock list",
    Reason.APPROVAL_REQUIRED: "approval list",
    Reason.APPROVAL_DENIED: "approval list",
    Reason.INSUFFICIENT_SCOPE: "client list",
    Reason.CLIENT_CARD_NOT_VERIFIED: "status",
    Reason.ISSUER_UNAVAILABLE: "status",
    Reason.AGENT_NOT_FOUND: "agent list",
    Reason.CARD_NOT_VERIFIED: "agent list",
    Reason.UPSTREAM_UNAVAILABLE: "doctor",
    Reason.STORE_UNAVAILABLE: "doctor",
    Reason.TOOL_NOT_FOUND: "tool list",
}


class DecisionExplanation(msgspec.Struct):
    """Why a recorded call went as it did, and how it would be decided now."""

    record: dict[str, Any]
    outcome: Annotated[
        Literal["allowed", "refused", "failed", "unfinished", "event"],
        Meta(description="A `failed` call was allowed first. An `unfinished` one still runs, or a crash cut it off."),
    ]
    stage: Annotated[str | None, Meta(description="The stage that refused the call. An OAuth request has none.")]
    reason: str | None
    meaning: str | None
    cause: str | None
    next_command: str | None
    rules: Annotated[list[RuleReport], Meta(description="The deciding rules, at their place in that revision.")]
    chain: Annotated[list[str], Meta(description="The principal, any app and actors, and the resource.")]
    now: Annotated[Answer | None, Meta(description="The asked revision's answer, if the call reached policy.")]
    not_asked: Annotated[str | None, Meta(description="Why `now` is missing, such as a removed caller.")] = None


def explain(entry: dict[str, Any], then: Revision | None, today: Revision) -> DecisionExplanation:
    """Explain an audit record with its result. `then` decided the call, and `today` is asked to decide it again."""
    record, result = msgspec.convert(entry, Record), entry.get("result")
    fault = result if result and result["outcome"] == "failed" else entry
    reason = Reason.__members__.get(fault.get("reason", ""))
    questions = questions_of(record, with_time=reads_time(today, then or today))
    names = record.rules or (decide_all(then, questions).rules if then and questions and not record.stage else ())
    app = [f'Client::"{record.client}"'] if record.client else []
    explanation = DecisionExplanation(
        entry,
        _outcome(record, result),
        "perform" if fault is result else record.stage,
        fault.get("reason"),
        reason.meaning.replace("`", "") if reason else None,
        fault.get("cause"),
        f"a2a-gateway {_NEXT_COMMANDS[reason]}" if reason in _NEXT_COMMANDS else None,
        reports_of(then, names) if then else [],
        list(filter(None, [record.principal, *app, *record.actors, record.resource])),
        None,
    )
    if lacks_its_groups(record):
        explanation.not_asked = "The record is from an earlier version, and lacks the caller's groups."
    if reason is Reason.INVALID_ARGUMENT:
        explanation.not_asked = "No rule was asked about these arguments, and the record does not have them."
        return explanation
    try:
        explanation.now = _worst_answer(today, questions)
    except UnknownArgumentsError as error:
        explanation.not_asked = f"The outcome depends on the value of {error.names}, which the record does not have."
    except PolicyQueryError as error:
        explanation.not_asked = str(error)
    return explanation


def _worst_answer(revision: Revision, questions: tuple[Question, ...]) -> Answer | None:
    answers = (answer(revision, question) for question in questions)
    return max(answers, key=lambda each: FROM_BEST_TO_WORST.index(each.outcome), default=None)


def _outcome(record: Record, result: dict[str, Any] | None) -> Any:
    if record.kind != "decision":
        return "event"
    if record.outcome == "deny":
        return "refused"
    if result:
        return "failed" if result["outcome"] == "failed" else "allowed"
    has_no_result = not record.principal_uid or record.action not in ACTIONS_BY_NAME or not record.resource
    return "allowed" if has_no_result else "unfinished"
