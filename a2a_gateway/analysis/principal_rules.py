"""A caller under one revision, with the rules whose scope matches: what is needed to ask Cedar less often."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from a2a_gateway.analysis.entity_names import PolicyQueryError, exists, with_attributes
from a2a_gateway.analysis.question import WILDCARD, Question, is_federated, principal_in
from a2a_gateway.analysis.rule_index import RuleIndex, RuleSet
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import GATEWAY, GET_AGENT_CARD, AccessRequest, CedarAction, CedarEntity
from a2a_gateway.revision.revision import Revision

EVERY_RULE: RuleSet = -1


class _Resource(NamedTuple):
    """A resource as one revision has it."""

    entity: CedarEntity
    rules: RuleSet
    exists: bool


class IndexedRevision:
    """A revision, with what has been worked out about its resources so far."""

    def __init__(self, revision: Revision, index: RuleIndex) -> None:
        self.revision, self.index = revision, index
        self._resources: dict[CedarEntity, _Resource] = {}

    def standpoint(self, question: Question) -> "PrincipalRules":
        try:
            principal = principal_in(self.revision, question)
        except PolicyQueryError:
            return PrincipalRules(self, None, 0)
        rules = self.index.of(self.revision) & self.index.covering("principal", principal.entity)
        return PrincipalRules(self, principal, rules)

    def resource(self, named: CedarEntity) -> _Resource:
        if (found := self._resources.get(named)) is None:
            known = self.revision.with_sensitivity(
                AccessRequest(GET_AGENT_CARD, with_attributes(self.revision, named))
            ).resource
            found = _Resource(known, self.index.covering("resource", known), exists(self.revision, named))
            self._resources[named] = found
        return found

    def singling_out(self, resources: Sequence[CedarEntity]) -> list[RuleSet]:
        """For each, the rules of which a caller needs one for it to differ from the name * of its kind."""
        listed, found = set(resources), []
        for resource in resources:
            known = self.resource(resource).entity
            name = str(known.attributes.get("name", WILDCARD))
            is_covered = name != WILDCARD and CedarEntity(known.type, known.id.removesuffix(name) + WILDCARD) in listed
            found.append(
                self.index.singling_out(known) if is_covered and not known.attributes["sensitive"] else EVERY_RULE
            )
        return found


class PrincipalRules(NamedTuple):
    """A caller, and the rules that can bear on the calls that are being asked about."""

    under: IndexedRevision
    principal: Principal | None
    """None if the revision has no such caller."""
    rules: RuleSet

    def on(self, resource: CedarEntity) -> "PrincipalRules":
        return PrincipalRules(self.under, self.principal, self.rules & self.under.resource(resource).rules)

    def doing(self, action: CedarAction) -> "PrincipalRules":
        return PrincipalRules(self.under, self.principal, self.rules & self.under.index.covering_action(action))

    def reads(self, attribute: str) -> bool:
        return bool(self.rules & self.under.index.reading(attribute))

    def class_key(self, resource: CedarEntity = GATEWAY) -> Hashable:
        """Equal for two callers and resources only if each direct call has one outcome. None if all are refused."""
        principal = self.principal
        if principal is None or not self.rules & self.under.index.permits:
            return None
        known, facts = self.under.resource(resource), principal.auth_context
        client = facts.client if self.reads("client") else ""
        login = principal.scopes, principal.request_context, facts.auth_method, facts.proof, client
        return self._visible(principal.entity), self._visible(known.entity), login, self.rules, known.exists

    def _visible(self, party: CedarEntity) -> Hashable:
        """What these rules can tell of it, given that their scopes match. An outsider's may match only in a group."""
        rules, index, is_whole = self.rules, self.under.index, is_federated(party)
        return (
            party.type,
            party.id if rules & index.testing_for(party) else "",
            *((each.type, each.id) for each in party.parents if is_whole or rules & index.testing_for(each)),
            *(
                (name, value) if is_whole or name == "project" or rules & index.reading(name) else name
                for name, value in party.attributes.items()
            ),
        )
