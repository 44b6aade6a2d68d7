"""What a revision makes of one demand, in an admin's terms."""

from dataclasses import dataclass, replace
from typing import Literal

from a2a_gateway.analysis.entity_names import STORE_TYPES, describe_missing, with_attributes
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.revision.revision import Revision

Outcome = Literal["allow", "approval", "deny"]
FROM_BEST_TO_WORST: tuple[Outcome, ...] = ("allow", "approval", "deny")


@dataclass(frozen=True)
class DecisionSummary:
    outcome: Outcome
    why: str
    rules: tuple[str, ...] = ()
    lacks_a_rule: bool = False
    """A permit would change it."""


def summarize(revision: Revision, principal: Principal, access_request: AccessRequest, now: float) -> DecisionSummary:
    """`Revision.decide`, with the refusals that come before it and just after it."""
    action, resource = access_request.action, with_attributes(revision, access_request.resource)
    if principal.is_anonymous and not action.open_to_anonymous:
        return DecisionSummary("deny", "without a token, only public cards can be read")
    if resource.type in STORE_TYPES and resource.attributes["project"] != principal.project:
        return DecisionSummary("deny", f"a caller reaches only its own project, which is {principal.project}")
    access_request = replace(access_request, resource=resource)
    decision = revision.decide(principal, access_request, now)
    if lack := describe_missing(revision, resource):
        return DecisionSummary("deny", f"there is {lack[0]}" + (f'; did you mean "{lack[1]}"?' if lack[1] else ""))
    if decision is None:
        return DecisionSummary("deny", f'it needs the scope "{action.scope}"')
    if decision.allowed:
        return DecisionSummary("allow", "a rule permits it", tuple(sorted(set(decision.rules))))
    to_whom = f" to the actor {decision.actor}" if decision.actor else ""
    if revision.policy.knows_approvals and not principal.is_anonymous:
        approved = revision.decide(principal.given(approved=True), access_request, now)
        if approved and approved.allowed:
            return DecisionSummary(
                "approval", "it is permitted once an admin approves it", decision.rules or approved.rules
            )
    if decision.failed:
        return DecisionSummary("deny", "a rule failed to evaluate, which refuses the call", decision.rules)
    if decision.rules:
        return DecisionSummary("deny", f"a rule forbids it{to_whom}", decision.rules)
    return DecisionSummary("deny", f"no rule permits it{to_whom}", lacks_a_rule=True)


def combine(summaries: list[DecisionSummary]) -> DecisionSummary:
    """Of a call's demands."""
    worst = max(summaries, key=lambda summary: FROM_BEST_TO_WORST.index(summary.outcome))
    if worst.outcome != "allow":
        return worst
    return replace(worst, rules=tuple(sorted({rule for summary in summaries for rule in summary.rules})))
