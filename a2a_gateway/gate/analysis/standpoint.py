"""A caller under one revision, with the rules whose scope matches: what is needed to ask Cedar less often."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from a2a_gateway.gate.analysis.names import BadQuestion, as_known_to, exists
from a2a_gateway.gate.analysis.question import ANYONE, Question, is_outsider, principal_in
from a2a_gateway.gate.analysis.rule_index import RuleIndex, RuleSet
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import GATEWAY, GET_AGENT_CARD, Action, Demand, Entity

EVERY_RULE: RuleSet = -1


class _Resource(NamedTuple):
    """A resource as one revision has it."""

    entity: Entity
    rules: RuleSet
    exists: bool


class IndexedRevision:
    """A revision, with what has been worked out about its resources so far."""

    def __init__(self, revision: Revision, index: RuleIndex) -> None:
        self.revision, self.index = revision, index
        self._resources: dict[Entity, _Resource] = {}

    def standpoint(self, question: Question) -> "Standpoint":
        try:
            principal = principal_in(self.revision, question)
        except BadQuestion:
            return Standpoint(self, None, 0)
        rules = self.index.of(self.revision) & self.index.covering("principal", principal.entity)
        return Standpoint(self, principal, rules)

    def resource(self, named: Entity) -> _Resource:
        if (found := self._resources.get(named)) is None:
            known = self.revision.marked(Demand(GET_AGENT_CARD, as_known_to(self.revision, named))).resource
            found = _Resource(known, self.index.covering("resource", known), exists(self.revision, named))
            self._resources[named] = found
        return found

    def singling_out(self, resources: Sequence[Entity]) -> list[RuleSet]:
        """For each, the rules of which a caller needs one for it to differ from the name * of its kind."""
        listed, found = set(resources), []
        for resource in resources:
            known = self.resource(resource).entity
            name = str(known.attributes.get("name", ANYONE))
            is_covered = name != ANYONE and Entity(known.type, known.id.removesuffix(name) + ANYONE) in listed
            found.append(
                self.index.singling_out(known) if is_covered and not known.attributes["sensitive"] else EVERY_RULE
            )
        return found


class Standpoint(NamedTuple):
    """A caller, and the rules that can bear on the calls that are being asked about."""

    under: IndexedRevision
    principal: Principal | None
    """None if the revision has no such caller."""
    rules: RuleSet

    def on(self, resource: Entity) -> "Standpoint":
        return Standpoint(self.under, self.principal, self.rules & self.under.resource(resource).rules)

    def doing(self, action: Action) -> "Standpoint":
        return Standpoint(self.under, self.principal, self.rules & self.under.index.covering_action(action))

    def reads(self, attribute: str) -> bool:
        return bool(self.rules & self.under.index.reading(attribute))

    def likeness(self, resource: Entity = GATEWAY) -> Hashable:
        """Equal for two callers and resources only if each direct call has one outcome. None if all are refused."""
        principal = self.principal
        if principal is None or not self.rules & self.under.index.permits:
            return None
        known, facts = self.under.resource(resource), principal.circumstances
        client = facts.client if self.reads("client") else ""
        login = principal.scopes, principal.situation, facts.auth_method, facts.proof, client
        return self._visible(principal.entity), self._visible(known.entity), login, self.rules, known.exists

    def _visible(self, party: Entity) -> Hashable:
        """What these rules can tell of it, given that their scopes match. An outsider's may match only in a group."""
        rules, index, is_whole = self.rules, self.under.index, is_outsider(party)
        return (
            party.type,
            party.id if rules & index.testing_for(party) else "",
            *((each.type, each.id) for each in party.parents if is_whole or rules & index.testing_for(each)),
            *(
                (name, value) if is_whole or name == "project" or rules & index.reading(name) else name
                for name, value in party.attributes.items()
            ),
        )
