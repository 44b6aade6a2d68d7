"""What a revision makes of one demand, in an admin's terms."""

from dataclasses import dataclass, replace
from typing import Literal

from a2a_gateway.gate.analysis.names import IN_THE_STORE, absence, as_known_to
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import Demand

Outcome = Literal["allow", "approval", "deny"]
FROM_BEST_TO_WORST: tuple[Outcome, ...] = ("allow", "approval", "deny")


@dataclass(frozen=True)
class Ruling:
    outcome: Outcome
    why: str
    rules: tuple[str, ...] = ()
    lacks_a_rule: bool = False
    """A permit would change it."""


def judge(revision: Revision, principal: Principal, demand: Demand, now: float) -> Ruling:
    """`Revision.decide`, with the refusals that come before it and just after it."""
    action, resource = demand.action, as_known_to(revision, demand.resource)
    if principal.is_anonymous and not action.open_to_anonymous:
        return Ruling("deny", "without a token, only public cards can be read")
    if resource.type in IN_THE_STORE and resource.attributes["project"] != principal.project:
        return Ruling("deny", f"a caller reaches only its own project, which is {principal.project}")
    demand = replace(demand, resource=resource)
    verdict = revision.decide(principal, demand, now)
    if lack := absence(revision, resource):
        return Ruling("deny", f"there is {lack[0]}" + (f'; did you mean "{lack[1]}"?' if lack[1] else ""))
    if verdict is None:
        return Ruling("deny", f'it needs the scope "{action.scope}"')
    if verdict.allowed:
        return Ruling("allow", "a rule permits it", tuple(sorted(set(verdict.rules))))
    to_whom = f" to the actor {verdict.actor}" if verdict.actor else ""
    if revision.policy.knows_approvals and not principal.is_anonymous:
        approved = revision.decide(principal.given(approved=True), demand, now)
        if approved and approved.allowed:
            return Ruling("approval", "it is permitted once an admin approves it", verdict.rules or approved.rules)
    if verdict.failed:
        return Ruling("deny", "a rule failed to evaluate, which refuses the call", verdict.rules)
    if verdict.rules:
        return Ruling("deny", f"a rule forbids it{to_whom}", verdict.rules)
    return Ruling("deny", f"no rule permits it{to_whom}", lacks_a_rule=True)


def together(rulings: list[Ruling]) -> Ruling:
    """Of a call's demands."""
    worst = max(rulings, key=lambda ruling: FROM_BEST_TO_WORST.index(ruling.outcome))
    if worst.outcome != "allow":
        return worst
    return replace(worst, rules=tuple(sorted({rule for ruling in rulings for rule in ruling.rules})))
