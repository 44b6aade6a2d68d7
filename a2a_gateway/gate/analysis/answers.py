"""A question's answer: the outcome, the rules that give it, and the rules that are missing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import msgspec

from a2a_gateway import clock
from a2a_gateway.gate.analysis.judging import Outcome, Ruling, judge, together
from a2a_gateway.gate.analysis.names import BadQuestion, action_named, caller_named, resource_for
from a2a_gateway.gate.analysis.question import ANYONE, Question, principal_in
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.drafting import literal, permit, rule_name, string
from a2a_gateway.policy.outline import Outline
from a2a_gateway.policy.vocabulary import ACT_ON_BEHALF, GET_AGENT_CARD, STORE, Action, Demand, Entity
from a2a_gateway.skills.record_writes import COMMIT

_SENDING = ("SendMessage", "SendStreamingMessage")


class RuleReport(msgspec.Struct):
    name: str
    effect: Literal["permit", "forbid"]
    file: str
    line: int
    text: str

    @classmethod
    def of(cls, outline: Outline) -> Self:
        return cls(outline.name, outline.effect, outline.rule.file, outline.rule.line, outline.rule.text)


class Answer(msgspec.Struct):
    revision: str
    question: Question
    """With its names written as in a rule."""
    outcome: Outcome
    why: str
    rules: list[RuleReport]
    suggestion: str | None
    """Cedar that would permit just this, where all that it lacks is a rule."""


@dataclass(frozen=True)
class Asked:
    """A question with its names looked up."""

    revision: Revision
    principal: Principal
    action: Action
    resource: Entity
    now: float

    @classmethod
    def of(cls, revision: Revision, question: Question) -> Self:
        """Raises BadQuestion."""
        action, principal = action_named(question.action), principal_in(revision, question)
        resource = resource_for(action, question.resource, principal.project)
        if not applies(action, resource):
            on_its_skill = "A message to the store is decided on its skill. Ask about that, such as records.put."
            raise BadQuestion(on_its_skill if resource == STORE else f"{action.name} is on {STORE} alone.")
        if action is GET_AGENT_CARD and resource != STORE and not principal.is_anonymous:
            raise BadQuestion('A public card is read as "anonymous", whoever asks. Ask about that principal.')
        if action is ACT_ON_BEHALF and not question.through:
            raise BadQuestion('For ActOnBehalf, the principal is the one acted for, and "through" names the actor.')
        if question.time and not 1 < question.time.year < 9999:
            raise BadQuestion("That time is too near the end of the calendar.")
        if question.through:
            principal = principal_in(revision, question, resource)
        return cls(revision, principal, action, resource, question.time.timestamp() if question.time else clock.now())

    @property
    def demands(self) -> list[Demand]:
        own = [] if self.action is ACT_ON_BEHALF and self.principal.actors else [Demand(self.action, self.resource)]
        return [*own, *self.revision.delegations(self.principal)]

    def ruling(self) -> Ruling:
        return together([judge(self.revision, self.principal, demand, self.now) for demand in self.demands])


def applies(action: Action, resource: Entity) -> bool:
    """Whether the gateway ever asks policy this."""
    if action.resource_type != resource.type:
        return False
    if resource == STORE:
        return action.name not in _SENDING
    return resource.type != STORE.type or "." not in action.name


def answer(revision: Revision, question: Question) -> Answer:
    asked = Asked.of(revision, question)
    ruling, who = asked.ruling(), caller_named(revision, question.principal)
    spelt = msgspec.structs.replace(question, principal=str(who), resource=str(asked.resource))
    # In a rule, a * would be one outsider's name.
    suggestion = _suggestion(asked, who) if ruling.lacks_a_rule and not who.id.endswith(f"/{ANYONE}") else None
    why = ruling.why + "; each of its writes needs its own skill too" * (asked.action is COMMIT.action)
    return Answer(revision.id, spelt, ruling.outcome, why, reports_of(revision, ruling.rules), suggestion)


def reports_of(revision: Revision, names: Iterable[str]) -> list[RuleReport]:
    outlines = revision.policy.outlines
    return [RuleReport.of(outlines[name]) for name in dict.fromkeys(names) if name in outlines]


def _suggestion(asked: Asked, who: Entity) -> str | None:
    """A delegated call can lack several rules. There is none if something else refuses it too."""
    rules = []
    for holder, party, demand, condition in _parts(asked, who):
        ruling = judge(asked.revision, party, demand, asked.now)
        if ruling.outcome == "deny" and not ruling.lacks_a_rule:
            return None
        if ruling.lacks_a_rule:
            for_whom = f"for {'others' if demand.actor is None else who.id}" if condition else ""
            name = rule_name(holder.id, "may", demand.action.name, demand.resource.id, for_whom)
            action = f"action == Action::{string(demand.action.name)}"
            resource = f"resource == {literal(demand.resource)}"
            rules.append(permit(name, holder, action, resource, condition))
    return "\n\n".join(dict.fromkeys(rules))


def _parts(asked: Asked, who: Entity) -> Iterator[tuple[Entity, Principal, Demand, str]]:
    """Each right that the call needs: whose it is, the question about that party alone, and what narrows it."""
    principal = asked.principal
    for demand in asked.demands:
        if demand.actor is not None:
            yield principal.actors[demand.actor].entity, principal, demand, f"context.subject in {literal(who)}"
            continue
        yield who, replace(principal, actors=()), demand, ""
        for actor in principal.actors[-1:]:
            alone = replace(principal, entity=actor.entity, circumstances=actor.circumstances, actors=())
            yield actor.entity, alone, demand, "context.delegation_depth > 0"
