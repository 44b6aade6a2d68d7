"""A caller's rights and approval gates, as a brief or a packet tells it of them."""

from dataclasses import dataclass

from a2a_gateway._lib.offload import run_throttled
from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.analysis.entity_names import STORE_TYPES, with_attributes
from a2a_gateway.analysis.principal_rules import IndexedRevision
from a2a_gateway.analysis.question import WILDCARD
from a2a_gateway.analysis.request_space import RequestSpace
from a2a_gateway.analysis.rule_index import RuleIndex
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, CALL_TOOL, STORE, AccessRequest, CedarAction, CedarEntity
from a2a_gateway.protocol.operations import SEND
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.skill import ResourcePermissions

_MOST_KEPT = 1024


@dataclass(frozen=True)
class CallerPermissions:
    in_force: Revision
    principal: Principal

    @property
    def revision(self) -> str:
        return self.in_force.id

    def permits(self, access_request: AccessRequest, *, if_approved: bool = False) -> bool:
        return (self.in_force.permits_if_approved if if_approved else self.in_force.permits)(
            self._caller, access_request
        )

    async def around(self, *focus: CedarEntity) -> list[ResourcePermissions]:
        own = [right for resource in focus for right in await self._kept(resource)]
        return own + [each for each in await self._kept(None) if each.resource not in map(str, focus)]

    @property
    def _caller(self) -> Principal:
        """Without what holds for this call alone."""
        return self.principal.given(findings=(), approved=False)

    async def _kept(self, resource: CedarEntity | None) -> list[ResourcePermissions]:
        """Kept for as long as the revision, unless a rule reads the clock."""
        caller, kept = self._caller, self.in_force.permissions_cache
        key = caller.uid, caller.identity, caller.request_context, tuple(caller.entity.attributes.items()), resource
        if (rights := kept.get(key)) is None:
            rights = [self._on(resource)] if resource else await self._on_everything()
            if len(kept) >= _MOST_KEPT:
                kept.clear()
            if not any("time" in each.reads for each in self.in_force.policy.outlines.values()):
                kept[key] = rights
        return rights

    async def _on_everything(self) -> list[ResourcePermissions]:
        """What it may not use is not named, except in the store, where a * would otherwise seem to cover it."""
        rights, general = [], {}
        for resource in await run_throttled(self._resources):
            await let_others_run()
            right = self._on(resource)
            answer = right.allowed, right.needs_approval, right.gated_if_tainted
            family = resource.type, resource.id.partition(".")[0] if resource.type == "Tool" else ""
            if resource.attributes.get("name") == WILDCARD:
                general[family] = answer
            elif answer == general.get(family):
                continue
            if any(answer) or (resource.type in STORE_TYPES and any(general[family])):
                rights.append(right)
        return rights

    def _resources(self) -> list[CedarEntity]:
        """Without the names that only the rules for other callers tell apart."""
        revision, index = self.in_force, RuleIndex(self.in_force)
        listed = [each for each in RequestSpace(revision).resources([self.principal.project]) if each.type != "Gateway"]
        rules = index.covering("principal", self.principal.entity)
        for actor in self.principal.actors:
            rules |= index.covering("principal", actor.entity)
        pairs = zip(listed, IndexedRevision(revision, index).singling_out(listed), strict=True)
        return [with_attributes(revision, resource) for resource, singling_out in pairs if rules & singling_out]

    def _on(self, resource: CedarEntity) -> ResourcePermissions:
        revision, caller, allowed, held, gated = self.in_force, self._caller, [], [], []
        tainted = caller.given(tainted_by=(*caller.request_context.tainted_by, f"agent:{STORE_AGENT}"))
        for access_request in (AccessRequest(action, resource) for action in _actions_on(resource)):
            if revision.permits(caller, access_request):
                allowed.append(access_request.action.name)
                if revision.policy.knows_taint and not revision.permits(tainted, access_request):
                    gated.append(access_request.action.name)
            elif revision.policy.knows_approvals and revision.permits(caller.given(approved=True), access_request):
                held.append(access_request.action.name)
        return ResourcePermissions(str(resource), tuple(allowed), tuple(held), tuple(gated))


def _actions_on(resource: CedarEntity) -> list[CedarAction]:
    if resource.type == "Tool":
        return [CALL_TOOL]
    if resource.type == STORE.type and resource != STORE:
        return [A2A_ACTIONS[SEND.name]]
    return [skill.action for skill in SKILLS.values() if skill.action.resource_type == resource.type]
