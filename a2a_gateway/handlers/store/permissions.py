"""The summary of a caller's permissions that `memory.brief` and `context.compile` include."""

import msgspec

from a2a_gateway._lib.offload import run_throttled
from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.analysis.entity_names import STORE_TYPES, with_attributes
from a2a_gateway.analysis.principal_rules import IndexedRevision
from a2a_gateway.analysis.request_space import RequestSpace
from a2a_gateway.analysis.rule_index import RuleIndex
from a2a_gateway.analysis.what_if_question import WILDCARD
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, CALL_TOOL, STORE, AccessRequest, CedarAction, CedarEntity
from a2a_gateway.protocol.operations import SEND
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.skill import ResourcePermissions


class CallerPermissions(msgspec.Struct, frozen=True):
    """What policy permits one caller, and what needs an approval. It informs the caller, and grants nothing."""

    _revision: Revision
    _principal: Principal

    @property
    def revision(self) -> str:
        return self._revision.id

    def permits(self, access_request: AccessRequest, *, if_approved: bool = False) -> bool:
        permits = self._revision.permits_if_approved if if_approved else self._revision.permits
        return permits(self._caller, access_request)

    async def list_for(self, *focus: CedarEntity) -> list[ResourcePermissions]:
        """Return the permissions on the `focus` resources, and then on all others that the caller may use."""
        own = [entry for resource in focus for entry in await self._cached(resource)]
        return own + [each for each in await self._cached(None) if each.resource not in map(str, focus)]

    @property
    def _caller(self) -> Principal:
        """The principal without the findings and the approval, which apply to this call alone."""
        return self._principal.given(findings=(), approved=False)

    async def _cached(self, resource: CedarEntity | None) -> list[ResourcePermissions]:
        """Return the permissions on a resource, or on all. They are cached unless a rule reads the time."""
        caller, cache = self._caller, self._revision.permissions_cache
        key = caller.uid, caller.identity, caller.request_context, tuple(caller.entity.attributes.items()), resource
        if (permissions := cache.get(key)) is None:
            permissions = [self._on(resource)] if resource else await self._on_everything()
            if not any("time" in each.reads for each in self._revision.policy.outlines.values()):
                cache[key] = permissions
        return permissions

    async def _on_everything(self) -> list[ResourcePermissions]:
        """List what the caller may use, and any forbidden store resource that a listed * would seem to cover."""
        permissions, general = [], {}
        for resource in await run_throttled(self._resources):
            await let_others_run()
            entry = self._on(resource)
            answer = entry.allowed, entry.needs_approval, entry.gated_if_tainted
            family = resource.type, resource.id.partition(".")[0] if resource.type == "Tool" else ""
            if resource.attributes.get("name") == WILDCARD:
                general[family] = answer
            elif answer == general.get(family):
                continue
            if any(answer) or (resource.type in STORE_TYPES and any(general[family])):
                permissions.append(entry)
        return permissions

    def _resources(self) -> list[CedarEntity]:
        """Return the resources that this caller's rules tell apart, without names from other callers' rules."""
        revision, index = self._revision, RuleIndex(self._revision)
        resources = RequestSpace(revision).resources([self._principal.project])
        listed = [each for each in resources if each.type in ("Agent", "Tool", *STORE_TYPES)]
        rules = index.covering("principal", self._principal.entity)
        for actor in self._principal.actors:
            rules |= index.covering("principal", actor.entity)
        pairs = zip(listed, IndexedRevision(revision, index).singling_out(listed), strict=True)
        return [with_attributes(revision, resource) for resource, singling_out in pairs if rules & singling_out]

    def _on(self, resource: CedarEntity) -> ResourcePermissions:
        revision, caller, allowed, held, gated = self._revision, self._caller, [], [], []
        tainted = caller.given(tainted_by=(*caller.request_context.tainted_by, f"agent:{STORE_AGENT}"))
        for request in (AccessRequest(action, resource) for action in _actions_on(resource)):
            if revision.permits_some(caller, request):
                allowed.append(request.action.name)
                if revision.policy.knows_taint and not revision.permits_some(tainted, request):
                    gated.append(request.action.name)
            elif revision.policy.knows_approvals and revision.permits_some(caller.given(approved=True), request):
                held.append(request.action.name)
        return ResourcePermissions(str(resource), tuple(allowed), tuple(held), tuple(gated))


def _actions_on(resource: CedarEntity) -> list[CedarAction]:
    if resource.type == "Tool":
        return [CALL_TOOL]
    if resource.type == STORE.type and resource != STORE:
        return [A2A_ACTIONS[SEND.name]]
    return [skill.action for skill in SKILLS.values() if skill.action.resource_type == resource.type]
