"""A caller's rights and approval gates, as a brief or a packet tells it of them."""

from dataclasses import dataclass

from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.gate.analysis.census import Census
from a2a_gateway.gate.analysis.names import IN_THE_STORE, as_known_to
from a2a_gateway.gate.analysis.question import ANYONE
from a2a_gateway.gate.analysis.rule_index import RuleIndex
from a2a_gateway.gate.analysis.standpoint import IndexedRevision
from a2a_gateway.gate.revision import Revision
from a2a_gateway.heavy import on_the_side
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, CALL_TOOL, STORE, Action, Demand, Entity
from a2a_gateway.protocol.operations import SEND
from a2a_gateway.shares import let_others_run
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.skill import Right

_MOST_KEPT = 1024


@dataclass(frozen=True)
class CallersRights:
    in_force: Revision
    principal: Principal

    @property
    def revision(self) -> str:
        return self.in_force.id

    def permits(self, demand: Demand, *, if_approved: bool = False) -> bool:
        return (self.in_force.permits_if_approved if if_approved else self.in_force.permits)(self._caller, demand)

    async def around(self, *focus: Entity) -> list[Right]:
        own = [right for resource in focus for right in await self._kept(resource)]
        return own + [each for each in await self._kept(None) if each.resource not in map(str, focus)]

    @property
    def _caller(self) -> Principal:
        """Without what holds for this call alone."""
        return self.principal.given(findings=(), approved=False)

    async def _kept(self, resource: Entity | None) -> list[Right]:
        """Kept for as long as the revision, unless a rule reads the clock."""
        caller, kept = self._caller, self.in_force.rights_found
        key = caller.uid, caller.identity, caller.situation, tuple(caller.entity.attributes.items()), resource
        if (rights := kept.get(key)) is None:
            rights = [self._on(resource)] if resource else await self._on_everything()
            if len(kept) >= _MOST_KEPT:
                kept.clear()
            if not any("time" in each.reads for each in self.in_force.policy.outlines.values()):
                kept[key] = rights
        return rights

    async def _on_everything(self) -> list[Right]:
        """What it may not use is not named, except in the store, where a * would otherwise seem to cover it."""
        rights, general = [], {}
        for resource in await on_the_side(self._resources):
            await let_others_run()
            right = self._on(resource)
            answer = right.allowed, right.needs_approval, right.gated_if_tainted
            family = resource.type, resource.id.partition(".")[0] if resource.type == "Tool" else ""
            if resource.attributes.get("name") == ANYONE:
                general[family] = answer
            elif answer == general.get(family):
                continue
            if any(answer) or (resource.type in IN_THE_STORE and any(general[family])):
                rights.append(right)
        return rights

    def _resources(self) -> list[Entity]:
        """Without the names that only the rules for other callers tell apart."""
        revision, index = self.in_force, RuleIndex(self.in_force)
        listed = [each for each in Census(revision).resources([self.principal.project]) if each.type != "Gateway"]
        rules = index.covering("principal", self.principal.entity)
        for actor in self.principal.actors:
            rules |= index.covering("principal", actor.entity)
        pairs = zip(listed, IndexedRevision(revision, index).singling_out(listed), strict=True)
        return [as_known_to(revision, resource) for resource, singling_out in pairs if rules & singling_out]

    def _on(self, resource: Entity) -> Right:
        revision, caller, allowed, held, gated = self.in_force, self._caller, [], [], []
        tainted = caller.given(tainted_by=(*caller.situation.tainted_by, f"agent:{STORE_AGENT}"))
        for demand in (Demand(action, resource) for action in _actions_on(resource)):
            if revision.permits(caller, demand):
                allowed.append(demand.action.name)
                if revision.policy.knows_taint and not revision.permits(tainted, demand):
                    gated.append(demand.action.name)
            elif revision.policy.knows_approvals and revision.permits(caller.given(approved=True), demand):
                held.append(demand.action.name)
        return Right(str(resource), tuple(allowed), tuple(held), tuple(gated))


def _actions_on(resource: Entity) -> list[Action]:
    if resource.type == "Tool":
        return [CALL_TOOL]
    if resource.type == STORE.type and resource != STORE:
        return [A2A_ACTIONS[SEND.name]]
    return [skill.action for skill in SKILLS.values() if skill.action.resource_type == resource.type]
