"""A caller under one revision, with the rules whose scope matches: what is needed to ask Cedar less often."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

from a2a_gateway.gate.analysis.names import BadQuestion, absence, as_known_to
from a2a_gateway.gate.analysis.question import Question, principal_in
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.folding import fold
from a2a_gateway.policy.outline import Outline
from a2a_gateway.policy.vocabulary import GATEWAY, GET_AGENT_CARD, Action, Demand, Entity


@dataclass(frozen=True)
class Standpoint:
    revision: Revision
    principal: Principal | None
    """None if the revision has no such caller."""
    outlines: list[Outline]

    @classmethod
    def of(cls, revision: Revision, question: Question) -> Self:
        try:
            principal = principal_in(revision, question)
        except BadQuestion:
            return cls(revision, None, [])
        outlines = revision.policy.outlines.values()
        return cls(revision, principal, [each for each in outlines if each.covers("principal", principal.entity)])

    def on(self, resource: Entity) -> "Standpoint":
        known = as_known_to(self.revision, resource)
        return Standpoint(self.revision, self.principal, [e for e in self.outlines if e.covers("resource", known)])

    def doing(self, action: Action) -> "Standpoint":
        return Standpoint(self.revision, self.principal, [e for e in self.outlines if e.covers_action(action)])

    def likeness(self, resource: Entity = GATEWAY) -> Hashable:
        """Equal for two callers and resources only if each direct call has one outcome. None if all are refused."""
        principal = self.principal
        if principal is None or not any(each.effect == "permit" for each in self.outlines):
            return None
        named = {(one.type, fold(one.id)) for each in self.outlines for one in each.entities_in_conditions}
        known = self.revision.marked(Demand(GET_AGENT_CARD, as_known_to(self.revision, resource))).resource
        parties = (
            (each.type, each.parents, *each.attributes.items(), each.id if (each.type, fold(each.id)) in named else "")
            for each in (principal.entity, known)
        )
        facts = principal.circumstances
        client = facts.client if any("client" in each.reads for each in self.outlines) else ""
        login = principal.scopes, principal.situation, facts.auth_method, facts.proof, client
        rules = frozenset((each.name, each.meaning) for each in self.outlines)
        return *parties, login, rules, absence(self.revision, resource) is None
