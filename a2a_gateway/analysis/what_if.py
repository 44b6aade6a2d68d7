"""A question's answer: the outcome, the rules that give it, and the rules that are missing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta

from a2a_gateway._lib import clock
from a2a_gateway.analysis.decision_summary import DecisionSummary, Outcome, combine, summarize
from a2a_gateway.analysis.entity_names import PolicyQueryError, action_named, caller_named, resource_for
from a2a_gateway.analysis.question import WILDCARD, Question, principal_in
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.outline import RuleOutline
from a2a_gateway.policy.rule_writing import literal, permit, rule_name, string
from a2a_gateway.policy.vocabulary import ACT_ON_BEHALF, GET_AGENT_CARD, STORE, AccessRequest, CedarAction, CedarEntity
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.record_writes import COMMIT

_SENDING = ("SendMessage", "SendStreamingMessage")


class RuleReport(msgspec.Struct):
    name: str
    effect: Literal["permit", "forbid"]
    file: str
    line: int
    text: str

    @classmethod
    def of(cls, outline: RuleOutline) -> Self:
        return cls(outline.name, outline.effect, outline.rule.file, outline.rule.line, outline.rule.text)


class Answer(msgspec.Struct):
    revision: str
    question: Annotated[Question, Meta(description="The question, with its names written as in a rule.")]
    outcome: Outcome
    why: str
    rules: list[RuleReport]
    suggestion: Annotated[str | None, Meta(description="Cedar that permits just this call, if only a rule is missing.")]


@dataclass(frozen=True)
class ResolvedQuestion:
    """A question with its names looked up."""

    revision: Revision
    principal: Principal
    action: CedarAction
    resource: CedarEntity
    now: float

    @classmethod
    def of(cls, revision: Revision, question: Question) -> Self:
        """Raises BadQuestion."""
        action, principal = action_named(question.action), principal_in(revision, question)
        resource = resource_for(action, question.resource, principal.project)
        if not applies(action, resource):
            on_its_skill = "A message to the store is decided on its skill. Ask about that, such as records.put."
            raise PolicyQueryError(on_its_skill if resource == STORE else f"{action.name} is on {STORE} alone.")
        if action is GET_AGENT_CARD and resource != STORE and not principal.is_anonymous:
            raise PolicyQueryError('A public card is read as "anonymous", whoever asks. Ask about that principal.')
        if action is ACT_ON_BEHALF and not question.through:
            raise PolicyQueryError(
                'For ActOnBehalf, the principal is the one acted for, and "through" names the actor.'
            )
        if question.time and not 1 < question.time.year < 9999:
            raise PolicyQueryError("That time is too near the end of the calendar.")
        if question.through:
            principal = principal_in(revision, question, resource)
        return cls(revision, principal, action, resource, question.time.timestamp() if question.time else clock.now())

    @property
    def access_requests(self) -> list[AccessRequest]:
        own = (
            []
            if self.action is ACT_ON_BEHALF and self.principal.actors
            else [AccessRequest(self.action, self.resource)]
        )
        return [*own, *self.revision.delegations(self.principal)]

    def summary(self) -> DecisionSummary:
        return combine(
            [
                summarize(self.revision, self.principal, access_request, self.now)
                for access_request in self.access_requests
            ]
        )


def applies(action: CedarAction, resource: CedarEntity) -> bool:
    """Whether the gateway ever asks policy this."""
    if action.resource_type != resource.type:
        return False
    if resource == STORE:
        return action.name not in _SENDING
    return resource.type != STORE.type or "." not in action.name


def answer(revision: Revision, question: Question) -> Answer:
    asked = ResolvedQuestion.of(revision, question)
    summary, who = asked.summary(), caller_named(revision, question.principal)
    spelt = msgspec.structs.replace(question, principal=str(who), resource=str(asked.resource))
    # In a rule, a * would be one outsider's name.
    suggestion = _suggestion(asked, who) if summary.lacks_a_rule and not who.id.endswith(f"/{WILDCARD}") else None
    why = summary.why + "; each of its writes needs its own skill too" * (asked.action is COMMIT.action)
    return Answer(revision.id, spelt, summary.outcome, why, reports_of(revision, summary.rules), suggestion)


def reports_of(revision: Revision, names: Iterable[str]) -> list[RuleReport]:
    outlines = revision.policy.outlines
    return [RuleReport.of(outlines[name]) for name in dict.fromkeys(names) if name in outlines]


def _suggestion(asked: ResolvedQuestion, who: CedarEntity) -> str | None:
    """A delegated call can lack several rules. There is none if something else refuses it too."""
    rules = []
    for holder, party, access_request, condition in _parts(asked, who):
        summary = summarize(asked.revision, party, access_request, asked.now)
        if summary.outcome == "deny" and not summary.lacks_a_rule:
            return None
        if summary.lacks_a_rule:
            for_whom = f"for {'others' if access_request.actor is None else who.id}" if condition else ""
            name = rule_name(holder.id, "may", access_request.action.name, access_request.resource.id, for_whom)
            action = f"action == Action::{string(access_request.action.name)}"
            resource = f"resource == {literal(access_request.resource)}"
            rules.append(permit(name, holder, action, resource, condition))
    return "\n\n".join(dict.fromkeys(rules))


def _parts(asked: ResolvedQuestion, who: CedarEntity) -> Iterator[tuple[CedarEntity, Principal, AccessRequest, str]]:
    """Each right that the call needs: whose it is, the question about that party alone, and what narrows it."""
    principal = asked.principal
    for access_request in asked.access_requests:
        if access_request.actor is not None:
            yield (
                principal.actors[access_request.actor].entity,
                principal,
                access_request,
                f"context.subject in {literal(who)}",
            )
            continue
        yield who, replace(principal, actors=()), access_request, ""
        for actor in principal.actors[-1:]:
            alone = replace(principal, entity=actor.entity, auth_context=actor.auth_context, actors=())
            yield actor.entity, alone, access_request, "context.delegation_depth > 0"
