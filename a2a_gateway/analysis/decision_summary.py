"""A revision's decision on an access request, with its explanation in an admin's words."""

from dataclasses import dataclass, replace
from typing import Literal

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway.analysis.entity_names import STORE_TYPES, find_missing, with_attributes
from a2a_gateway.errors import Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.argument_samples import sample_arguments
from a2a_gateway.policy.arguments import ValueLists, combinations
from a2a_gateway.policy.resource_uris import uri_problem
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.revision.revision import Revision, facts_of

Outcome = Literal["allow", "approval", "deny"]
FROM_BEST_TO_WORST: tuple[Outcome, ...] = ("allow", "approval", "deny")
_MAX_SAMPLES = 1000


@dataclass(frozen=True)
class DecisionSummary:
    """A decision with its explanation: the outcome, a phrase that says why, and the names of the deciding rules."""

    outcome: Outcome
    why: str
    rules: tuple[str, ...] = ()
    lacks_a_rule: bool = False
    """Whether adding a permit would allow the request."""
    depends_on: tuple[str, ...] = ()
    """The tool's arguments that are not known, if the outcome depends on them. The outcome is then the worst."""
    best: "DecisionSummary | None" = None
    """The best decision that those arguments can get."""


def summarize(
    revision: Revision, principal: Principal, request: AccessRequest, now: float, known: ValueLists | None = None
) -> DecisionSummary:
    """Decide as the gateway would: `Revision.decide`, plus the checks that a real call meets before and after it.

    For a tool call that lacks the caller's JSON, `known` has the values of some arguments, by their names in rules.
    """
    try:
        if request.sent is None and revision.declared_for(request):
            return _over_samples(revision, principal, request, now, known or {})
        return combine([_summarize(revision, principal, each, now) for each in revision.split(request)])
    except Refusal as invalid:
        return DecisionSummary("deny", invalid.cause or invalid.message)


def _over_samples(
    revision: Revision, principal: Principal, request: AccessRequest, now: float, known: ValueLists
) -> DecisionSummary:
    """Decide a tool call with each sample of the arguments that are not known."""
    unknown = [each for each in (revision.declared_for(request) or {}).values() if each.name not in known]
    rules = revision.argument_rules(principal, with_attributes(revision, request.resource))
    found, parts, summaries = (
        sample_arguments(unknown, rules, facts_of(principal), _MAX_SAMPLES),
        combinations(known),
        [],
    )
    for sample in found.samples:
        raise_if_cancelled()
        requests = (replace(request, arguments=part + sample.values, is_sample=not part) for part in parts)
        summaries.append(combine([_summarize(revision, principal, each, now) for each in requests]))
    worst, best = max(summaries, key=_badness), min(summaries, key=_badness)
    if worst.outcome == best.outcome and found.is_whole:
        return worst
    why = f"it depends on the value of {' and '.join(found.varied)}"
    return replace(worst, why=why, depends_on=tuple(found.varied), best=best)


def _badness(summary: DecisionSummary) -> int:
    return FROM_BEST_TO_WORST.index(summary.outcome)


def _summarize(revision: Revision, principal: Principal, request: AccessRequest, now: float) -> DecisionSummary:
    action, resource = request.action, with_attributes(revision, request.resource)
    if principal.is_anonymous and not action.open_to_anonymous:
        return DecisionSummary("deny", "without a token, only public cards can be read")
    if resource.type in STORE_TYPES and resource.attributes["project"] != principal.project:
        return DecisionSummary("deny", f"a caller reaches only its own project, which is {principal.project}")
    if resource.type == "Resource" and (problem := uri_problem(str(resource.attributes["name"]))):
        return DecisionSummary("deny", f"the URI is refused, because {problem}")
    request = replace(request, resource=resource)
    decision = revision.decide(principal, request, now)
    if missing := find_missing(revision, resource):
        return DecisionSummary("deny", f"there is {missing.words}{missing.hint('; did')}")
    if decision is None:
        return DecisionSummary("deny", f'it needs the scope "{action.scope}"')
    if decision.allowed:
        return DecisionSummary("allow", "a rule permits it", tuple(sorted(set(decision.rules))))
    to_whom = f" to the actor {decision.actor}" if decision.actor else ""
    if revision.policy.knows_approvals and not principal.is_anonymous:
        approved = revision.decide(principal.given(approved=True), request, now)
        if approved and approved.allowed:
            rules = decision.rules or approved.rules
            return DecisionSummary("approval", "it is permitted once an admin approves it", rules)
    if decision.failed:
        return DecisionSummary("deny", "a rule failed to evaluate, which refuses the call", decision.rules)
    if decision.rules:
        return DecisionSummary("deny", f"a rule forbids it{to_whom}", decision.rules)
    return DecisionSummary("deny", f"no rule permits it{to_whom}", lacks_a_rule=True)


def combine(summaries: list[DecisionSummary]) -> DecisionSummary:
    """Return the decision on a call with several access requests: the worst, or else an allow with all their rules."""
    worst = max(summaries, key=_badness)
    if worst.outcome != "allow":
        return worst
    return replace(worst, rules=tuple(sorted({rule for summary in summaries for rule in summary.rules})))
