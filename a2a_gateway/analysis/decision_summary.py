"""A revision's decision on an access request, with its explanation in an admin's words."""

from dataclasses import dataclass, replace
from typing import Literal

from a2a_gateway.analysis.entity_names import STORE_TYPES, find_missing, with_attributes
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.resource_uris import uri_problem
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.revision.revision import Revision

Outcome = Literal["allow", "approval", "deny"]
FROM_BEST_TO_WORST: tuple[Outcome, ...] = ("allow", "approval", "deny")


@dataclass(frozen=True)
class DecisionSummary:
    """A decision with its explanation: the outcome, a phrase that says why, and the names of the deciding rules."""

    outcome: Outcome
    why: str
    rules: tuple[str, ...] = ()
    lacks_a_rule: bool = False
    """Whether adding a permit would allow the request."""


def summarize(revision: Revision, principal: Principal, request: AccessRequest, now: float) -> DecisionSummary:
    """Decide as the gateway would: `Revision.decide`, plus the checks that a real call meets before and after it."""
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
    worst = max(summaries, key=lambda summary: FROM_BEST_TO_WORST.index(summary.outcome))
    if worst.outcome != "allow":
        return worst
    return replace(worst, rules=tuple(sorted({rule for summary in summaries for rule in summary.rules})))
